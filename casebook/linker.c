/* Reads the symbol tables of the objects in an archive on one thread, and then writes sections on two.
 * With --prefetch, it first asks the kernel for all of the tables. */
#include <dwell.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define OBJECT_BYTES (128 << 10)
#define TABLE_BYTES (16 << 10)

static const unsigned char *archive;
static long objects;

__attribute__((noinline)) static unsigned read_symbols(const unsigned char *table) {
    unsigned hash = 0;
    for (int byte = 0; byte < TABLE_BYTES; byte++) hash = hash * 33 + table[byte];
    return hash;
}

static void *write_sections(void *unused) {
    volatile unsigned relocated = 0;
    for (long relocation = 0; relocation < objects * 40000; relocation++) relocated = relocated * 3 + relocation;
    return unused;
}

int main(int argc, char **argv) {
    struct stat file;
    pthread_t helper;
    unsigned hash = 0;
    int descriptor = open("inputs.bin", O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &file) != 0) return perror("inputs.bin"), 1;
    archive = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    objects = file.st_size / OBJECT_BYTES;
    /* Most of an archive is never needed. */
    madvise((void *)archive, file.st_size, MADV_RANDOM);

    dwell_phase_begin("read-inputs");
    if (argc > 1 && strcmp(argv[1], "--prefetch") == 0)
        for (long object = 0; object < objects; object++) madvise((void *)(archive + object * OBJECT_BYTES), TABLE_BYTES, MADV_WILLNEED);
    for (long object = 0; object < objects; object++) hash ^= read_symbols(archive + object * OBJECT_BYTES);
    dwell_phase_end();

    dwell_phase_begin("write-output");
    pthread_create(&helper, NULL, write_sections, NULL);
    write_sections(NULL);
    pthread_join(helper, NULL);
    dwell_phase_end();
    return hash == 0;
}
