/* Known amounts of computing and of several kinds of waiting, beside a pool that does nothing. */
#include "specimen.h"

static int channel[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t signalled = PTHREAD_COND_INITIALIZER, never = PTHREAD_COND_INITIALIZER;
static int is_signalled;

FUNCTION void compute_long(void) { SPIN(600 * MS); }
FUNCTION void compute_short(void) { SPIN(200 * MS); }
FUNCTION void compute_in_worker(void) { SPIN(300 * MS); }
FUNCTION void sleep_long(void) { nap(250 * MS); }

FUNCTION void sleep_often(void) {
    for (int i = 0; i < 1000; i++) nap(MS / 5);
}

FUNCTION void wait_for_pipe(void) {
    char byte;
    CHECK(read(channel[0], &byte, 1) == 1);
}

FUNCTION void wait_for_condition(void) {
    pthread_mutex_lock(&lock);
    while (!is_signalled) pthread_cond_wait(&signalled, &lock);
    pthread_mutex_unlock(&lock);
    NO_TAIL_CALL;
}

FUNCTION void *worker(void *unused) {
    TIMED(CPU, compute_in_worker);
    CHECK(write(channel[1], "", 1) == 1);
    nap(150 * MS);
    pthread_mutex_lock(&lock);
    is_signalled = 1;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&signalled);
    return unused;
}

FUNCTION void *idle_in_pool(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) pthread_cond_wait(&never, &lock);
    return unused;
}

int main(void) {
    long long begin = WALL();
    CHECK(pipe(channel) == 0);
    for (int i = 0; i < 4; i++) start(idle_in_pool);
    TIMED(CPU, compute_long);
    TIMED(blocked_ns, sleep_long);
    TIMED(CPU, compute_short);
    TIMED(blocked_ns, sleep_often);
    pthread_t thread = start(worker);
    TIMED(blocked_ns, wait_for_pipe);
    TIMED(blocked_ns, wait_for_condition);
    pthread_join(thread, NULL);
    report("wall", WALL() - begin);
    report("cpu", clock_ns(CLOCK_PROCESS_CPUTIME_ID));
}
