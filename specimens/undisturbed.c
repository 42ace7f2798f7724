/* Uses what a profiler with a timer signal would get in the way of. */
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/time.h>

#include "specimen.h"

static volatile sig_atomic_t ticks;

static void count_tick(int number) { ticks += number == SIGPROF; }

FUNCTION void *wait_often(void *unused) {
    int interruptions = 0, events = epoll_create1(0);
    struct epoll_event event;
    struct timespec brief = {0, 20000};
    for (long long until = CPU() + 300 * MS; CPU() < until;) {
        ROUNDS(20000);
        interruptions += nanosleep(&brief, NULL) != 0;
        interruptions += ppoll(NULL, 0, &brief, NULL) != 0;
        interruptions += epoll_wait(events, &event, 1, 0) != 0;
    }
    report("interruptions", interruptions);
    return unused;
}

FUNCTION void *with_signals_blocked(void *unused) {
    sigset_t all, pending;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    SPIN(200 * MS);
    sigpending(&pending);
    report("pending", !sigisemptyset(&pending));
    return unused;
}

FUNCTION void *wait_to_be_cancelled(void *unused) {
    for (;;) pause();
    return unused;
}

FUNCTION void with_own_timer(void) {
    struct itimerval often = {{0, 10000}, {0, 10000}}, never = {0};
    signal(SIGPROF, count_tick);
    setitimer(ITIMER_PROF, &often, NULL);
    SPIN(300 * MS);
    setitimer(ITIMER_PROF, &never, NULL);
    report("ticks", ticks);
}

int main(void) {
    int taken = 0;
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        taken += sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
    }
    report("handlers", taken);
    pthread_t blocked = start(with_signals_blocked), cancelled = start(wait_to_be_cancelled);
    /* glibc does these two with signals of its own. */
    CHECK(setuid(getuid()) == 0);
    CHECK(pthread_cancel(cancelled) == 0 && pthread_join(cancelled, NULL) == 0);
    pthread_join(start(wait_often), NULL);
    pthread_join(blocked, NULL);
    with_own_timer();
}
