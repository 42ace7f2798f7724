/* The busiest thread is irrelevant: main joins a worker, which reads a pipe from a child. */
#include "specimen.h"

static int channel[2];

FUNCTION void child_computes(void) { SPIN(300 * MS); }
FUNCTION void child_sleeps(void) { nap(250 * MS); }
FUNCTION void worker_computes(void) { SPIN(200 * MS); }
FUNCTION void main_computes(void) { SPIN(150 * MS); }

FUNCTION void *decoy(void *unused) {
    for (;;) ROUNDS(1000000);
    return unused;
}

FUNCTION void *worker(void *unused) {
    char byte;
    CHECK(read(channel[0], &byte, 1) == 1);
    TIMED(WALL, worker_computes);
    return unused;
}

int main(int argc, char **argv) {
    CHECK(pipe(channel) == 0);
    if (fork() == 0) {
        TIMED(WALL, child_computes);
        TIMED(WALL, child_sleeps);
        CHECK(write(channel[1], "", 1) == 1);
        if (MODE("child-stays")) SPIN(50 * MS);
        _exit(0);
    }
    start(decoy);
    pthread_join(start(worker), NULL);
    TIMED(WALL, main_computes);
    wait(NULL);
}
