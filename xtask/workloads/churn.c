/* Makes N calls on one thread, with at most 10,000 blocks live. With a second argument, it hands each call
 * to another thread through a mutex and a condition variable, and prints the nanoseconds that one takes. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define LIVE 10000

static void *volatile blocks[LIVE];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static unsigned handed;

static void call(unsigned choice) {
    void *volatile *slot = &blocks[(choice >> 8) % LIVE];
    if (*slot) free(*slot), *slot = NULL;
    else *slot = malloc(16 + (choice >> 24));
}

static void *execute(void *unused) {
    for (pthread_mutex_lock(&lock);; handed = 0, pthread_cond_signal(&changed)) {
        while (!handed) pthread_cond_wait(&changed, &lock);
        call(handed);
    }
    return unused;
}

static void hand_over(unsigned choice) {
    pthread_mutex_lock(&lock);
    handed = choice | 1;
    pthread_cond_signal(&changed);
    while (handed) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

int main(int argc, char **argv) {
    long calls = atol(argv[1]);
    unsigned state = 1;
    struct timespec start, end;
    pthread_t executor;
    if (argc > 2) pthread_create(&executor, NULL, execute, NULL);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long made = 0; made < calls; made++) (argc > 2 ? hand_over : call)(state = state * 1664525 + 1013904223);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / calls);
}
