/* Known heap calls. It writes with dprintf, which leaves no block behind. */
#include "specimen.h"
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <ucontext.h>

static void *volatile kept;
static volatile size_t too_much = (size_t)1 << 62;
#define KEEP(block) (kept = (block))

FUNCTION void churns(void) { ROUNDS(1000) free(KEEP(malloc(24))); }
FUNCTION void leaks(void) { ROUNDS(7) KEEP(malloc(1000)); }

FUNCTION void makes_the_peak(void) {
    void *blocks[50];
    for (int i = 0; i < 50; i++) blocks[i] = KEEP(malloc(100000));
    nap(5 * MS);
    for (int i = 0; i < 50; i++) free(blocks[i]);
}

FUNCTION void every_function(void) {
    void *block = NULL;
    free(KEEP(calloc(3, 10)));
    free(KEEP(aligned_alloc(64, 128)));
    CHECK(posix_memalign(&block, 256, 1000) == 0 && (size_t)block % 256 == 0);
    free(block);
    free(KEEP(memalign(32, 50)));
    free(KEEP(valloc(70)));
    block = KEEP(reallocarray(KEEP(realloc(KEEP(NULL), 10)), 4, 5));
    CHECK(!KEEP(malloc(too_much)) && errno == ENOMEM);
    CHECK(!KEEP(realloc(KEEP(block), too_much)) && !KEEP(reallocarray(KEEP(block), too_much, 8)));
    CHECK(posix_memalign(&block, 3, 8) == EINVAL);
    free(KEEP(realloc(block, 0)));
    free(KEEP(NULL));
    free(KEEP(strdup("twelve bytes")));
    free(KEEP(realpath("/", NULL)));
    errno = EDOM;
    free(KEEP(malloc(1)));
    CHECK(errno == EDOM);
}

/* Threads that free and resize each other's blocks, so that addresses are reused across threads. */
static void *_Atomic shelf[16];

FUNCTION void *trades(void *unused) {
    for (unsigned i = 0; i < 100000; i++) {
        void *other = __atomic_exchange_n(&shelf[i % 16], malloc(40), __ATOMIC_ACQ_REL);
        free(i % 4 ? other : KEEP(realloc(other, 2000)));
    }
    return unused;
}

FUNCTION void *briefly(void *unused) { return free(KEEP(malloc(8))), unused; }
FUNCTION void *before_fork(void) { return KEEP(malloc(333)); }
FUNCTION void leaks_in_child(void) { KEEP(malloc(444)); NO_TAIL_CALL; }
FUNCTION void before_exec(void) { KEEP(malloc(555)); NO_TAIL_CALL; }

/* Equal frames put `shared` at the same place under either. */
FUNCTION void shared(void) { free(KEEP(malloc(16))); NO_TAIL_CALL; }
FUNCTION void middle(void) { shared(); NO_TAIL_CALL; }
FUNCTION void left(void) { middle(); NO_TAIL_CALL; }
FUNCTION void right(void) { middle(); NO_TAIL_CALL; }
FUNCTION void recurses(int depth) { depth ? recurses(depth - 1) : shared(); NO_TAIL_CALL; }
FUNCTION void in_handler(int signal) { shared(); NO_TAIL_CALL; }
FUNCTION void raises(void) { raise(SIGUSR1); NO_TAIL_CALL; }
FUNCTION void in_coroutine(void) { shared(); NO_TAIL_CALL; }

FUNCTION void realigns(int size) {
    _Alignas(64) volatile char aligned[64];
    volatile char sized[size];
    aligned[0] = sized[0] = 1;
    shared();
    aligned[1] = sized[0];
}

FUNCTION void odd_stacks(void) {
    static char stack[65536];
    ucontext_t coroutine, back;
    ROUNDS(100) left(), right(), right();
    for (int size = 1; size <= 50; size++) realigns(size * 40);
    recurses(1000);
    recurses(5000);
    signal(SIGUSR1, in_handler);
    ROUNDS(10) raises();
    memset(stack, 0x41, sizeof stack);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, coroutine.uc_link = &back;
    makecontext(&coroutine, in_coroutine, 0);
    swapcontext(&back, &coroutine);
}

FUNCTION void small_and_many(void) { ROUNDS(2000000) free(KEEP(malloc(32))); }
FUNCTION void large_and_few(void) { ROUNDS(600) free(KEEP(malloc(100000))); }
FUNCTION void leaks_much(void) { ROUNDS(200000) KEEP(malloc(200)); }

/* Says when it has made its first calls, and makes the rest after a line of input. */
FUNCTION void in_two_halves(void) {
    char line;
    leaks();
    report("pid", getpid());
    CHECK(read(0, &line, 1) == 1);
    small_and_many();
    report("done", 1);
}

FUNCTION void levels(void) {
    static void *blocks[40000];
    char *reserved = mmap(0, 500 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *shared = mmap(0, 10 << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    char *direct = mmap(0, 20 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(reserved != MAP_FAILED);
    for (int i = 0; i < 40000; i++) memset(blocks[i] = KEEP(malloc(1000)), 1, 1000);
    for (int i = 0; i < 10000; i++) free(blocks[i]);
    memset(shared, 1, 10 << 20), memset(direct, 1, 20 << 20);
    nap(100 * MS);
    munmap(direct, 20 << 20);
    nap(100 * MS);
}

int main(int argc, char **argv) {
    if (MODE("exact")) churns(), makes_the_peak(), leaks(), every_function(), puts("uses stdout's buffer");
    if (MODE("stacks")) odd_stacks();
    if (MODE("sampled")) small_and_many(), large_and_few(), leaks_much();
    if (MODE("halves")) in_two_halves();
    if (MODE("levels")) levels();
    if (MODE("threads")) {
        pthread_t threads[4];
        for (int i = 0; i < 16; i++) shelf[i] = malloc(40);
        for (int i = 0; i < 4; i++) threads[i] = start(trades);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        for (int i = 0; i < 16; i++) free(shelf[i]);
        ROUNDS(5000) pthread_join(start(briefly), NULL);
    }
    if (MODE("fork")) {
        void *block = before_fork();
        for (int file = 3; file < 1024; file++) close(file);
        if (fork() == 0) free(block), leaks_in_child(), _exit(0);
        if (_Fork() == 0) free(block), leaks_in_child(), _exit(0);
        if (fork() == 0) before_exec(), execlp("true", "true", NULL);
        if (fork() == 0) {
            if (vfork() == 0) shared(), execlp("true", "true", NULL);
            wait(NULL), usleep(100000), churns(), _exit(0);
        }
        while (wait(NULL) > 0) {}
        free(block);
    }
    if (MODE("plugins")) {
        CHECK(!dlerror());
        for (int i = 2; i < argc; i++) {
            void *plugin = dlopen(argv[i], RTLD_NOW);
            CHECK(plugin);
            ((void (*)(void))dlsym(plugin, "run"))();
            dlclose(plugin);
        }
    }
    return 0;
}
