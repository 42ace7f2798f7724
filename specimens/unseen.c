/* CPU time that samples of user code cannot see. */
#include "specimen.h"

static char buffer[1 << 20];
static pthread_barrier_t all_started;

FUNCTION void in_user_mode(void) { SPIN(300 * MS); }

FUNCTION void in_kernel_mode(void) {
    int zeros = open("/dev/zero", O_RDONLY);
    for (long long until = CPU() + 300 * MS; CPU() < until;) CHECK(read(zeros, buffer, sizeof buffer) > 0);
}

FUNCTION void *brief(void *unused) {
    ROUNDS(20000);
    return unused;
}

FUNCTION void *busy(void *unused) {
    pthread_barrier_wait(&all_started);
    SPIN(5 * MS);
    return unused;
}

static long long cpu_of(int who) {
    struct rusage usage;
    getrusage(who, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 * MS + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
}

/* The parent waits from just before each child exits until its memory has been freed. */
FUNCTION void wait_for_large_children(void) {
    long long *exit_began = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), teardown = 0;
    for (int i = 0; i < 6; i++) {
        if (fork() == 0) {
            size_t size = 256 << 20;
            char *heap = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise(heap, size, MADV_NOHUGEPAGE);
            for (size_t page = 0; page < size; page += 4096) heap[page] = 1;
            *exit_began = WALL();
            _exit(0);
        }
        wait(NULL);
        teardown += WALL() - *exit_began;
    }
    report("teardown", teardown);
}

int main(int argc, char **argv) {
    if (MODE("kernel")) {
        TIMED(CPU, in_user_mode);
        TIMED(CPU, in_kernel_mode);
    } else if (MODE("brief-threads")) {
        for (int i = 0; i < 2000; i++) pthread_join(start(brief), NULL);
    } else if (MODE("busy-threads")) {
        pthread_t threads[200];
        pthread_barrier_init(&all_started, NULL, 200);
        for (int i = 0; i < 200; i++) threads[i] = start(busy);
        for (int i = 0; i < 200; i++) pthread_join(threads[i], NULL);
    } else if (MODE("brief-processes")) {
        for (int i = 0; i < 500; i++) {
            if (fork() == 0) CHECK(execlp("true", "true", NULL) == 0);
            wait(NULL);
        }
    } else if (MODE("teardown")) {
        wait_for_large_children();
    } else if (MODE("hooked")) {
        /* At `basic`, this call goes through dwell's library. */
        stack_t stack;
        for (long long until = CPU() + 300 * MS; CPU() < until;)
            for (int i = 0; i < 1000; i++) CHECK(sigaltstack(NULL, &stack) == 0);
    }
    report("cpu", cpu_of(RUSAGE_SELF) + cpu_of(RUSAGE_CHILDREN));
}
