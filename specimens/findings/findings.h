/* Each mode is a kind of finding. With a second argument, the fault is cured. */
#include "../specimen.h"

static int is_cured;

/* About a nanosecond a step. */
#define WORK(steps)                                                                                \
    for (unsigned long step_ = 0, state_ = 1; step_ < (unsigned long)(steps); step_++) {           \
        state_ = state_ * 5 + step_;                                                               \
        __asm__ volatile("" : "+r"(state_));                                                       \
    }
#define FOR(ns) for (long long until_ = WALL() + (ns); WALL() < until_;)

INLINE void on_threads(int count, void *(*body)(void *)) {
    pthread_t threads[16];
    for (long thread = 0; thread < count; thread++) CHECK(pthread_create(&threads[thread], NULL, body, (void *)thread) == 0);
    for (int thread = 0; thread < count; thread++) pthread_join(threads[thread], NULL);
}
