/* Code that unwinders get wrong. Each mode runs under a function of its own name. */
#include <ctype.h>

#include "specimen.h"

/* No unwind rules, and a frame that hides the return address. */
__asm__(".text\n.globl bare_assembly\n.type bare_assembly, @function\n"
        "bare_assembly:\n push %rbx\n push %rbp\n xor %ebp, %ebp\n mov %rdi, %rbx\n"
        "1: dec %rbx\n jnz 1b\n pop %rbp\n pop %rbx\n ret\n");
void bare_assembly(long rounds);

INLINE void inlined_leaf(void) { SPIN(150 * MS); /* the hot line */ }

FUNCTION void plain(void) { inlined_leaf(); }

FUNCTION void handler(int number) { SPIN(number * 0 + 150 * MS); }

FUNCTION void interrupted(int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    stack_t own_stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    sigaltstack(&own_stack, NULL);
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
    NO_TAIL_CALL;
}

FUNCTION void in_vdso(void) {
    for (long long until = WALL() + 150 * MS; WALL() < until;) {}
}

FUNCTION void through_plt(void) {
    static volatile int sink;
    for (long long until = CPU() + 300 * MS; CPU() < until;) ROUNDS(20000) sink = (toupper)(round_ & 127);
}

FUNCTION void calls_assembly(void) {
    for (long long until = CPU() + 150 * MS; CPU() < until;) bare_assembly(300000);
}

FUNCTION void recurse(int depth) {
    volatile char room[256];
    room[0] = 0;
    if (depth > 0) recurse(depth - 1);
    else SPIN(200 * MS);
    if (depth == 0) nap(50 * MS);
    (void)room[0];
}

FUNCTION void first_caller(int depth) { recurse(depth); NO_TAIL_CALL; }
FUNCTION void second_caller(int depth) { recurse(depth); NO_TAIL_CALL; }

/* The kernel's copy of a stack stops at the first page that was never touched. */
FUNCTION void untouched_frame(void) {
    volatile char room[40000];
    room[0] = 0;
    plain();
    (void)room[0];
}

FUNCTION void sleep_on_dynamic_frame(int size) {
    volatile char room[size];
    room[0] = 0;
    nap(100 * MS);
    (void)room[0];
}

FUNCTION __attribute__((noreturn)) void never_returns(void) {
    SPIN(150 * MS);
    _exit(0);
}

FUNCTION void ends_with_call(void) { never_returns(); }

/* Each level is called through a pointer, and its frame still holds the return addresses of `recurse_briefly`. */
FUNCTION void recurse_briefly(int depth) {
    if (depth > 0) recurse_briefly(depth - 1);
    NO_TAIL_CALL;
}

FUNCTION void over_stale_calls(int depth) {
    void (*volatile next)(int) = over_stale_calls;
    volatile char room[512];
    room[0] = 0;
    recurse_briefly(40);
    if (depth > 0) next(depth - 1);
    else plain();
    (void)room[0];
}

int main(int argc, char **argv) {
    if (MODE("plain")) plain();
    if (MODE("signal")) interrupted(0);
    if (MODE("signal-stack")) interrupted(SA_ONSTACK);
    if (MODE("vdso")) in_vdso();
    if (MODE("plt")) through_plt();
    if (MODE("assembly")) calls_assembly();
    if (MODE("recursion")) first_caller(atoi(argv[2])), second_caller(atoi(argv[2]));
    if (MODE("untouched")) untouched_frame();
    if (MODE("dynamic-frame")) first_caller(3), sleep_on_dynamic_frame(argc * 1000);
    if (MODE("stale-calls")) over_stale_calls(2);
    if (MODE("last-call")) ends_with_call();
    if (MODE("replace")) {
        CHECK(rename(argv[2], argv[0]) == 0);
        plain();
    }
    if (MODE("delete")) {
        CHECK(unlink(argv[0]) == 0);
        plain();
    }
    NO_TAIL_CALL;
}
