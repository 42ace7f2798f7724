/* `crowd N` runs N threads at once, which work, sleep and share a lock. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_started;

static void *work(void *unused) {
    pthread_barrier_wait(&all_started);
    for (int turn = 0; turn < 20; turn++) {
        for (volatile int round = 0; round < 100000; round++) continue;
        pthread_mutex_lock(&lock);
        for (volatile int round = 0; round < 10000; round++) continue;
        pthread_mutex_unlock(&lock);
        usleep(20000);
    }
    return unused;
}

int main(int argc, char **argv) {
    int count = argc > 1 ? atoi(argv[1]) : 1;
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_barrier_init(&all_started, NULL, count);
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, work, NULL) != 0) return 1;
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
