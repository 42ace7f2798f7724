/* Specimens time themselves and print "NAME VALUE" lines, so a busy machine changes the truth too. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Keeps its own name and its own frame. */
#define FUNCTION __attribute__((noipa))
#define INLINE static inline __attribute__((always_inline))
#define NO_TAIL_CALL __asm__ volatile("")
#define MS 1000000LL
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), _exit(99)))

INLINE long long clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

#define WALL() clock_ns(CLOCK_MONOTONIC)
#define CPU() clock_ns(CLOCK_THREAD_CPUTIME_ID)
#define ROUNDS(count) for (volatile long round_ = 0; round_ < (count); round_++)

/* Macros, so that the time belongs to the function that uses them. */
#define SPIN(ns) for (long long until_ = CPU() + (ns); CPU() < until_;) ROUNDS(100000)

#define nap(ns)                                                                                    \
    do {                                                                                           \
        struct timespec length_ = {(ns) / (1000 * MS), (ns) % (1000 * MS)};                        \
        nanosleep(&length_, NULL);                                                                 \
    } while (0)

INLINE void report(const char *name, long long value) { dprintf(1, "%s %lld\n", name, value); }

/* The time that this thread has neither run nor waited for a CPU, counted from an arbitrary start. */
INLINE long long blocked_ns(void) {
    long long running = 0, runnable = 0;
    FILE *totals = fopen("/proc/thread-self/schedstat", "r");
    CHECK(totals && fscanf(totals, "%lld %lld", &running, &runnable) == 2);
    fclose(totals);
    return WALL() - CPU() - runnable;
}

#define TIMED(clock, call)                                                                         \
    do {                                                                                           \
        long long before_ = clock();                                                               \
        call();                                                                                    \
        report(#call, clock() - before_);                                                          \
    } while (0)

INLINE pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, NULL) == 0);
    return thread;
}

#define MODE(name) (argc > 1 && strcmp(argv[1], name) == 0)
