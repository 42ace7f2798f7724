/* Threads that watch the clock for a second, and print the share of it in which they did not run. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define SECOND 1000000000LL
#define SHORTEST_GAP 1000

static _Atomic long long missed;

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void *watch(void *unused) {
    for (long long start = now(), last = start, next; last - start < SECOND; last = next) {
        next = now();
        if (next - last > SHORTEST_GAP) missed += next - last;
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    int count = argc > 1 && atoi(argv[1]) == 2 ? 2 : 1;
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, watch, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    printf("%f\n", (double)missed / SECOND / count);
}
