#include "findings.h"

#include <sys/stat.h>

#define PAGE 4096
#define NODES 512

FUNCTION long look_up_symbols(volatile char *table, long pages) {
    long sum = 0;
    for (long symbol = 0; symbol < pages; symbol++) {
        sum += table[symbol * 1021 % pages * PAGE];
        WORK(40000);
    }
    return sum;
}

static void cold_faults(void) {
    struct stat file;
    int descriptor = open("table.bin", O_RDONLY);
    CHECK(descriptor >= 0 && fstat(descriptor, &file) == 0);
    char *table = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE | (is_cured ? MAP_POPULATE : 0), descriptor, 0);
    CHECK(table != MAP_FAILED && madvise(table, file.st_size, MADV_RANDOM) == 0);
    look_up_symbols(table, file.st_size / PAGE);
}

FUNCTION void *fill_scratch(void *unused) {
    size_t size = 16 * PAGE;
    volatile char *scratch = NULL;
    FOR(300 * MS) {
        if (!scratch) scratch = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (size_t offset = 0; offset < size; offset += PAGE) scratch[offset] = 1;
        WORK(2000);
        if (!is_cured) munmap((void *)scratch, size), scratch = NULL;
    }
    return unused;
}

struct node {
    struct node *next;
};

FUNCTION struct node *walk_ring(struct node *node) {
    for (int step = 0; step < 100000; step++) node = node->next;
    return node;
}

static void cache_aliasing(void) {
    size_t pitch = is_cured ? PAGE + 64 : PAGE;
    char *nodes = aligned_alloc(PAGE, NODES * (PAGE + 64));
    for (int node = 0; node < NODES; node++) ((struct node *)(nodes + node * pitch))->next = (struct node *)(nodes + (node * 5 + 1) % NODES * pitch);
    FOR(250 * MS) walk_ring((struct node *)nodes);
}

FUNCTION void format_line(char *kept, int line) {
    char *volatile text = is_cured ? kept : malloc(2000 + line % 64);
    text[0] = line;
    if (!is_cured) free(text);
    NO_TAIL_CALL;
}

FUNCTION void remember_request(void) {
    char *volatile copy = malloc(16000);
    memset(copy, 1, 16000);
    WORK(200000);
    if (is_cured) free(copy);
}

int main(int argc, char **argv) {
    char kept[8];
    is_cured = argc > 2;
    if (MODE("cold-faults")) cold_faults();
    if (MODE("fault-contention")) on_threads(2, fill_scratch);
    if (MODE("cache-aliasing")) cache_aliasing();
    if (MODE("allocation-churn")) FOR(250 * MS) for (int line = 0; line < 1000; line++) format_line(kept, line);
    if (MODE("heap-growth")) ROUNDS(1500) remember_request();
}
