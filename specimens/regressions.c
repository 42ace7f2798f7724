/* Reads a file, computes, and has two threads share a lock. "compute", "sleep" and "lock" each add 100 ms. */
#include <dwell.h>
#include <sys/stat.h>

#include "specimen.h"

#define TURNS 10

static pthread_mutex_t journal_lock = PTHREAD_MUTEX_INITIALIZER;
static long long hold = 2 * MS;

FUNCTION long read_index(const char *path) {
    struct stat file;
    long sum = 0;
    int descriptor = open(path, O_RDONLY);
    CHECK(descriptor >= 0 && fstat(descriptor, &file) == 0);
    volatile char *bytes = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    CHECK(bytes != MAP_FAILED && madvise((void *)bytes, file.st_size, MADV_RANDOM) == 0);
    for (long offset = 0; offset < file.st_size; offset += 4096) sum += bytes[offset];
    return sum;
}

FUNCTION void resolve(void) { SPIN(30 * MS); }
FUNCTION void validate(void) { SPIN(100 * MS); }
FUNCTION void back_off(void) { nap(100 * MS); }
FUNCTION void format_entry(void) { SPIN(1 * MS); }
FUNCTION void append_entry(void) { SPIN(hold); }

FUNCTION void *keep_journal(void *unused) {
    for (int turn = 0; turn < TURNS; turn++) {
        format_entry();
        pthread_mutex_lock(&journal_lock);
        append_entry();
        pthread_mutex_unlock(&journal_lock);
    }
    return unused;
}

int main(int argc, char **argv) {
    dwell_phase_begin("read-inputs");
    if (argc > 2) read_index(argv[2]);
    dwell_phase_end();
    dwell_phase_begin("link");
    resolve();
    if (MODE("compute")) validate();
    if (MODE("sleep")) back_off();
    dwell_phase_end();
    if (MODE("lock")) hold += 100 * MS / (2 * TURNS);
    pthread_t other = start(keep_journal);
    keep_journal(NULL);
    pthread_join(other, NULL);
}
