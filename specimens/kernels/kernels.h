/* Each kernel has one slow instruction. Its line ends in a comment that says how its text starts. */
#include <stdint.h>

#include "../specimen.h"

#define WORDS (1L << 24)
#define ROUND 20000
#define KEEP(value) __asm__ volatile("" : "+r"(value))
#define SCRAMBLE(state) ((state) * 6364136223846793005UL + 1442695040888963407UL)
#define RUN(kernel) for (long long until = CPU() + 150 * MS; CPU() < until;) state = kernel(state)

/* Larger than any cache. Each word holds the index of another, and together they form one cycle. */
INLINE uint64_t *far_words(void) {
    uint64_t *words = malloc(WORDS * sizeof *words);
    CHECK(words);
    for (long index = 0; index < WORDS; index++) words[index] = SCRAMBLE(index) % WORDS;
    return words;
}

INLINE uint8_t *coin_flips(long count) {
    uint8_t *flips = malloc(count);
    uint64_t state = 1;
    CHECK(flips);
    for (long index = 0; index < count; index++) flips[index] = (state = SCRAMBLE(state)) >> 63;
    return flips;
}
