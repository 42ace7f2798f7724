/* Two processes that take turns through a pair of pipes, ROUNDS times, with WORK loop rounds each turn. */
#include "specimen.h"

static int there[2], back[2];
static long work;
static char token;

FUNCTION void send_to(int channel) {
    ROUNDS(work);
    CHECK(write(channel, &token, 1) == 1);
}

FUNCTION void receive_from(int channel) { CHECK(read(channel, &token, 1) == 1); }

int main(int argc, char **argv) {
    CHECK(argc == 3 && pipe(there) == 0 && pipe(back) == 0);
    long rounds = atol(argv[1]);
    long long begin = WALL();
    work = atol(argv[2]);
    if (fork() == 0) {
        for (long i = 0; i < rounds; i++) receive_from(there[0]), send_to(back[1]);
        _exit(0);
    }
    for (long i = 0; i < rounds; i++) send_to(there[1]), receive_from(back[0]);
    wait(NULL);
    report("wall", WALL() - begin);
}
