// C++'s operators. With -DPLUGIN=NAME it is a library, whose frames differ in size by -DFRAME.
#include <cstdio>
#include <cstdlib>
#include <new>

#define FUNCTION __attribute__((noipa))

struct Plain { char bytes[40]; };
struct alignas(128) Aligned { char bytes[128]; };

static void *volatile kept;
static volatile std::size_t too_much = std::size_t(1) << 62;

template <typename T> static T *keep(T *block) { return kept = block, block; }

static bool throws() {
    try { keep(new char[too_much]); } catch (const std::bad_alloc &) { return true; }
    return false;
}

#ifdef PLUGIN
FUNCTION static void PLUGIN() {
    volatile char frame[FRAME];
    for (frame[0] = 0; frame[0] < 10; frame[0] = frame[0] + 1) delete keep(new Plain);
}

extern "C" void run() {
    PLUGIN();
    if (!throws()) std::abort();
}
#else
FUNCTION void operators() {
    delete keep(new Plain);
    delete[] keep(new Plain[10]);
    delete keep(new (std::nothrow) Plain);
    delete keep(new Aligned);
    delete[] keep(new Aligned[2]);
    operator delete(keep(operator new(100, std::align_val_t(64))), std::align_val_t(64));
}

FUNCTION void leaks() { keep(new Plain), kept = nullptr; }

int main(int argc, char **) {
    operators();
    leaks();
    // mimalloc's operator aborts where others throw.
    if (argc > 1) std::puts(throws() && !keep(new (std::nothrow) char[too_much]) ? "refused twice" : "wrong");
}
#endif
