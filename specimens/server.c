/* An event loop with two workers. It runs until its input ends, and answers each letter of that with how long it took. */
#include "specimen.h"

#include <arpa/inet.h>
#include <dwell.h>
#include <malloc.h>
#include <sys/epoll.h>

#define BATCH 40
#define SLOW_ONE 17

static int queue[2], answers[2];
static void *volatile kept;

FUNCTION void routine(void) { ROUNDS(50000); }
FUNCTION void rebuild_index(void) { SPIN(150 * MS); }
FUNCTION void compact_log(void) { SPIN(50 * MS); nap(MS / 50); SPIN(100 * MS); }
FUNCTION void index_a_piece(void) { SPIN(5 * MS); }
FUNCTION void wait_for_backend(void) { nap(150 * MS); NO_TAIL_CALL; }
FUNCTION void handle(void) { nap(3 * MS); NO_TAIL_CALL; }
FUNCTION void keep_session(size_t size) { kept = memset(malloc(size), 1, size); }
FUNCTION void render(void) { kept = memset(malloc(200000), 1, 200000); free(kept); NO_TAIL_CALL; }

static void *worker(void *unused) {
    for (uint64_t id; read(queue[0], &id, sizeof id) == sizeof id;) {
        handle();
        if (id % BATCH == SLOW_ONE) wait_for_backend();
        dwell_request_end(id);
        CHECK(write(answers[1], "", 1) == 1);
    }
    return unused;
}

/* Two are open at any time, and each is ended by a worker. */
FUNCTION void batch(void) {
    static uint64_t id = 25 * BATCH;
    char answer;
    for (int sent = 0; sent < BATCH + 2; sent++) {
        if (sent >= 2) CHECK(read(answers[0], &answer, 1) == 1);
        if (sent >= BATCH) continue;
        dwell_request_begin("query", id);
        CHECK(write(queue[1], &id, sizeof id) == sizeof id);
        id++;
    }
}

int main(void) {
    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0), listener = socket(AF_INET, SOCK_STREAM, 0), leaks = 0, pieces = 0;
    CHECK(bind(listener, (void *)&loopback, sizeof loopback) == 0 && listen(listener, 1) == 0);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, listener, &event) == 0 && epoll_ctl(set, EPOLL_CTL_ADD, 0, &event) == 0);
    CHECK(pipe(queue) == 0 && pipe(answers) == 0 && mallopt(M_MMAP_THRESHOLD, 131072));
    start(worker), start(worker);
    report("ready", getpid());
    for (char letter;; routine()) {
        if (leaks) keep_session(65536), render();
        if (pieces) index_a_piece(), pieces--;
        if (epoll_wait(set, &event, 1, pieces ? 0 : 3) < 1) continue;
        if (read(0, &letter, 1) != 1) return 0;
        long long began = WALL();
        if (letter == 'c') rebuild_index();
        if (letter == 'n') compact_log();
        if (letter == 'p') pieces = 40;
        if (letter == 'w') wait_for_backend();
        if (letter == 'b') batch();
        if (letter == 'm') keep_session(64 << 20);
        leaks |= letter == 'l';
        report("done", WALL() - began);
    }
}
