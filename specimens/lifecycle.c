/* The ways in which processes and threads start, change and end. */
#include <sys/prctl.h>

#include "specimen.h"

static char **arguments;
static volatile sig_atomic_t signals_seen;

FUNCTION void in_forked_child(void) { SPIN(100 * MS); }
FUNCTION void before_exec(void) { SPIN(100 * MS); }
FUNCTION void after_main_exited(void) { SPIN(100 * MS); }
FUNCTION void sleep_after_main_exited(void) { nap(100 * MS); }

FUNCTION void *outlive_main(void *unused) {
    prctl(PR_SET_NAME, "survivor");
    nap(30 * MS);
    after_main_exited();
    sleep_after_main_exited();
    return unused;
}

FUNCTION void *exec_next(void *unused) {
    before_exec();
    CHECK(execv(arguments[2], arguments + 2) == 0);
    return unused;
}

static void count_signal(int number) { signals_seen += number > 0; }

int main(int argc, char **argv) {
    arguments = argv;
    if (MODE("fork")) {
        if (fork() == 0) in_forked_child();
        wait(NULL);
    } else if (MODE("exec")) {
        exec_next(NULL);
    } else if (MODE("exec-from-thread")) {
        pthread_join(start(exec_next), NULL);
    } else if (MODE("main-exits-first")) {
        prctl(PR_SET_NAME, "renamed");
        start(outlive_main);
        pthread_exit(NULL);
    } else if (MODE("crash")) {
        before_exec();
        raise(SIGSEGV);
    } else if (MODE("daemon")) {
        pid_t daemon = fork();
        if (daemon == 0) {
            setsid();
            close(1), close(2);
            nap(20000 * MS);
            _exit(0);
        }
        report("daemon", daemon);
    } else if (MODE("count-signals")) {
        signal(SIGINT, count_signal), signal(SIGTERM, count_signal);
        report("ready", 1);
        for (int i = 0; i < 2000 && !signals_seen; i++) nap(10 * MS);
        for (int i = 0; i < 15; i++) nap(10 * MS);
        report("signals", signals_seen);
        return 7;
    } else if (MODE("run-on")) {
        report("ready", 1);
        SPIN(atoi(argv[2]) * MS);
        report("done", 1);
    }
}
