/* Kernels that were written after the blame model, and that it was not adjusted to. */
#include "kernels.h"

/* The load falls straight into an instruction that a branch leads to as well. */
FUNCTION uint64_t load_at_join(uint64_t *words, uint64_t at) {
    at %= WORDS;
    for (long round = 0; round < ROUND; round++) {
        KEEP(round);
        if (__builtin_expect(round % 8 != 0, 1))
            at = words[at]; /* planted: mov */
        KEEP(at);
    }
    return at;
}

FUNCTION uint64_t histogram(uint64_t *buckets, uint64_t state) {
    for (long round = 0; round < ROUND; round++) {
        state = SCRAMBLE(state);
        uint64_t *bucket = &buckets[state >> 40];
        KEEP(bucket);
        ++*bucket; /* planted: add */
    }
    return state;
}

#define chase(state) load_at_join(words, state)
#define tally(state) histogram(words, state)

int main(void) {
    uint64_t state = 1, *words = far_words();
    RUN(chase);
    RUN(tally);
}
