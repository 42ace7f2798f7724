/* One thread makes N messages in batches, and another frees them after keeping the latest for a while. */
#include <semaphore.h>

#include "specimen.h"

#define BATCH 256
#define BATCHES_IN_FLIGHT 16
#define KEPT 100000

static char *batches[BATCHES_IN_FLIGHT][BATCH], *kept[KEPT];
static sem_t filled, emptied;
static long count;

FUNCTION void *consume(void *unused) {
    for (long batch = 0; batch < count / BATCH; batch++) {
        sem_wait(&filled);
        for (long message = 0; message < BATCH; message++) {
            char **place = &kept[(batch * BATCH + message) * 7919 % KEPT];
            free(*place);
            *place = batches[batch % BATCHES_IN_FLIGHT][message];
        }
        sem_post(&emptied);
    }
    return unused;
}

FUNCTION void produce(void) {
    unsigned state = 1;
    for (long batch = 0; batch < count / BATCH; batch++) {
        sem_wait(&emptied);
        for (long message = 0; message < BATCH; message++) {
            size_t size = 16 + ((state = state * 1664525 + 1013904223) >> 22);
            CHECK(batches[batch % BATCHES_IN_FLIGHT][message] = malloc(size));
            memset(batches[batch % BATCHES_IN_FLIGHT][message], 1, size);
        }
        sem_post(&filled);
    }
}

int main(int argc, char **argv) {
    count = argc > 1 ? atol(argv[1]) : 2000000;
    sem_init(&filled, 0, 0);
    sem_init(&emptied, 0, BATCHES_IN_FLIGHT);
    pthread_t consumer = start(consume);
    produce();
    pthread_join(consumer, NULL);
}
