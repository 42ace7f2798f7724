/* Kernels that the blame model was developed on. */
#include <math.h>

#include "kernels.h"

#define FLIPS (1 << 20)

static uint64_t *words, counter;
static uint8_t *flips;

FUNCTION uint64_t missing_load(uint64_t at) {
    uint64_t sum = 0;
    at %= WORDS;
    for (long round = 0; round < ROUND; round++) {
        at = words[at]; /* planted: mov */
        sum += at;
        KEEP(sum);
    }
    return at;
}

FUNCTION uint64_t distant_consumer(uint64_t at) {
    uint64_t first = 1, second = 2, third = 3;
    at %= WORDS;
    for (long round = 0; round < ROUND; round++) {
        uint64_t loaded = *(volatile uint64_t *)&words[at]; /* planted: mov */
        first += round;
        KEEP(first);
        second ^= first;
        KEEP(second);
        third += second >> 3;
        KEEP(third);
        first -= third;
        KEEP(first);
        KEEP(loaded);
        at = (loaded + 1) % WORDS;
    }
    return at + first;
}

FUNCTION uint64_t load_before_target(uint64_t at) {
    at %= WORDS;
    for (long round = 0; round < ROUND; round++) {
        KEEP(round);
        if (__builtin_expect(round % 64 == 0, 1)) {
            at ^= 1;
            KEEP(at);
        } else {
            at = words[at]; /* planted: mov */
        }
        KEEP(at);
    }
    return at;
}

FUNCTION uint64_t locked_add(uint64_t state) {
    for (long round = 0; round < ROUND; round++) {
        __atomic_fetch_add(&counter, state, __ATOMIC_SEQ_CST); /* planted: lock add */
        state += round;
    }
    return state;
}

FUNCTION uint64_t division(uint64_t state) {
    for (uint64_t round = 3; round < ROUND; round++) {
        state = (state | 1UL << 63) / round; /* planted: div */
        state += round;
    }
    return state;
}

FUNCTION uint64_t unpredictable_branch(uint64_t state) {
    for (long round = 0; round < FLIPS; round++) {
        if (flips[round]) { /* planted: j */
            state += round;
            KEEP(state);
        } else {
            state ^= 5;
            KEEP(state);
        }
    }
    return state;
}

FUNCTION uint64_t missing_store(uint64_t state) {
    for (long round = 0; round < ROUND; round++) {
        state = SCRAMBLE(state);
        uint64_t at = state >> 40;
        words[at] = at; /* planted: mov */
    }
    return state;
}

FUNCTION uint64_t square_root(uint64_t state) {
    double value = state % 1000;
    for (long round = 0; round < ROUND; round++) {
        value += 7.5;
        value = sqrt(value); /* planted: sqrt */
    }
    return value;
}

FUNCTION uint64_t dispatch(uint64_t state) {
    static const void *const cases[] = {&&add, &&flip, &&turn, &&drop};
    for (long step = 0; step < FLIPS; step += 2) {
        const void *next = cases[flips[step] * 2 + flips[step + 1]];
        KEEP(next);
        goto *next; /* planted: jmp */
    add:
        state += 3;
        continue;
    flip:
        state ^= 9;
        continue;
    turn:
        state = state << 7 | state >> 57;
        continue;
    drop:
        state -= step;
    }
    return state;
}

int main(void) {
    uint64_t state = 1;
    words = far_words();
    flips = coin_flips(FLIPS);
    RUN(missing_load);
    RUN(distant_consumer);
    RUN(load_before_target);
    RUN(locked_add);
    RUN(division);
    RUN(unpredictable_branch);
    RUN(dispatch);
    RUN(square_root);
    RUN(missing_store);
}
