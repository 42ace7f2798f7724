/* Prints the nanoseconds that a phase takes, over as many as its argument says. */
#include <stdio.h>
#include <time.h>

#include "dwell.h"

int main(int argc, char **argv) {
    long count = argc > 1 ? atol(argv[1]) : 1;
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long number = 0; number < count; number++) {
        DWELL_PHASE("request");
        __asm__ volatile("" : : "r"(number) : "memory");
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / count);
}
