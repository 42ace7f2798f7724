/* Two threads count with atomics: in one word, in "neighbours" of one cache line, or "apart". */
#include "specimen.h"

static _Alignas(128) long counters[32];
static long distance;

FUNCTION void count_events(long *counter) {
    for (long long until = CPU() + 250 * MS; CPU() < until;)
        for (int event = 0; event < 10000; event++) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

FUNCTION void *second(void *unused) {
    count_events(&counters[distance]);
    return unused;
}

int main(int argc, char **argv) {
    distance = MODE("neighbours") ? 1 : MODE("apart") ? 16 : 0;
    pthread_t other = start(second);
    count_events(&counters[0]);
    pthread_join(other, NULL);
}
