/* Threads that map a page queue behind one that maps and fills many. */
#include "specimen.h"

static volatile int is_done;

FUNCTION void guilty(void) {
    size_t size = 64 << 20;
    char *region = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(region, size, MADV_NOHUGEPAGE);
    madvise(region, size, MADV_POPULATE_WRITE);
    munmap(region, size);
    NO_TAIL_CALL;
}

FUNCTION void *map_one_page(void *unused) {
    while (!is_done) {
        munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
        nap(MS);
    }
    return unused;
}

int main(void) {
    pthread_t thread = start(map_one_page);
    for (int i = 0; i < 10; i++) guilty();
    is_done = 1;
    pthread_join(thread, NULL);
}
