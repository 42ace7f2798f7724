/* The ring that dwell-stream is measured against. For every message, each side reads the other's offset
 * and exchanges its own atomically, and signals an eventfd if it finds that the other has gone to sleep on it.
 * The `cached` kind reads the other's offset only when its last reading does not suffice.
 * `eventfd_ring (plain|cached) (throughput|round-trip) BYTES COUNT` prints the nanoseconds and the wakes for each message. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CAPACITY (1 << 20)
#define ASLEEP UINT64_MAX

struct side {
    _Alignas(128) _Atomic uint64_t offset;
    _Alignas(128) uint64_t own, seen, wakes;
    int moved;
};

struct ring {
    struct side writer, reader;
    _Alignas(128) char bytes[CAPACITY];
};

static int is_cached;

static void publish(struct side *side, size_t size) {
    if (atomic_exchange(&side->offset, side->own += size) == ASLEEP) side->wakes++, eventfd_write(side->moved, 1);
}

/* Waits for the other side's offset to be at least `wanted`. */
static void await(struct side *own, struct side *other, int64_t wanted) {
    eventfd_t signals;
    if (!is_cached) own->seen = atomic_load(&other->offset);
    while ((int64_t)own->seen < wanted) {
        uint64_t offset = own->seen;
        if (atomic_compare_exchange_strong(&other->offset, &offset, ASLEEP)) eventfd_read(other->moved, &signals);
        else own->seen = offset;
    }
}

static void put(struct ring *ring, const char *message, size_t size) {
    await(&ring->writer, &ring->reader, (int64_t)(ring->writer.own + size) - CAPACITY);
    memcpy(ring->bytes + ring->writer.own % CAPACITY, message, size);
    publish(&ring->writer, size);
}

static void get(struct ring *ring, char *message, size_t size) {
    await(&ring->reader, &ring->writer, ring->reader.own + size);
    memcpy(message, ring->bytes + ring->reader.own % CAPACITY, size);
    publish(&ring->reader, size);
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    is_cached = strcmp(*++argv, "cached") == 0;
    int is_round_trip = strcmp(argv[1], "round-trip") == 0, status;
    uint64_t size = atol(argv[2]), count = atol(argv[3]), wakes = 0;
    char *message = calloc(size, 1);
    struct timespec start, end;
    struct ring *rings = mmap(0, 2 * sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 2; i++) rings[i].writer.moved = eventfd(0, 0), rings[i].reader.moved = eventfd(0, 0);
    if (fork() == 0) {
        int lost = 0;
        put(rings + 1, message, size);
        for (uint64_t number = 0; number < count; number++) {
            get(rings, message, size);
            lost |= memcmp(message, &number, 8) != 0;
            if (is_round_trip) put(rings + 1, message, size);
        }
        put(rings + 1, message, size);
        return lost;
    }
    get(rings + 1, message, size);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (uint64_t number = 0; number < count; number++) {
        put(rings, memcpy(message, &number, 8), size);
        if (is_round_trip) get(rings + 1, message, size);
    }
    get(rings + 1, message, size);
    clock_gettime(CLOCK_MONOTONIC, &end);
    wait(&status);
    for (int i = 0; i < 2; i++) wakes += rings[i].writer.wakes + rings[i].reader.wakes;
    printf("%f %f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / count, (double)wakes / count);
    return status != 0;
}
