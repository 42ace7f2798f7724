// Plays a trace's calls on the threads that made them. A decoder hands each call to its thread. With --baton,
// each thread decodes for itself, and passes the trace on only when the recorded thread changes.
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

constexpr int THREADS = 3, CALLS = 15000, DECODER = -1, FINISHED = -2;

static std::mutex turn_lock;
static std::condition_variable turn_changed[THREADS + 1];
static int turn = DECODER, next_call;
static volatile unsigned picture;

static int thread_of(int call) { return call < CALLS ? call / 500 % THREADS : FINISHED; }

[[gnu::noinline]] static void execute(int call) {
    for (int step = 0; step < 2000; step++) picture = picture * 31 + call;
}

static void give_turn(int thread) {
    std::lock_guard<std::mutex> guard(turn_lock);
    turn = thread;
    for (int other = DECODER; other < THREADS; other++)
        if (other == thread || thread == FINISHED) turn_changed[other + 1].notify_one();
}

[[gnu::always_inline]] inline bool await_turn(int thread) {
    std::unique_lock<std::mutex> guard(turn_lock);
    while (turn != thread && turn != FINISHED) turn_changed[thread + 1].wait(guard);
    return turn == thread;
}

[[gnu::noinline]] static void run_executor(int thread, bool has_baton) {
    while (await_turn(thread)) {
        do execute(next_call++);
        while (has_baton && thread_of(next_call) == thread);
        give_turn(has_baton ? thread_of(next_call) : DECODER);
    }
}

[[gnu::noinline]] static void dispatch_calls() {
    while (await_turn(DECODER)) give_turn(thread_of(next_call));
}

int main(int argc, char **argv) {
    bool has_baton = argc > 1 && std::strcmp(argv[1], "--baton") == 0;
    std::vector<std::thread> executors;
    for (int thread = 0; thread < THREADS; thread++) executors.emplace_back(run_executor, thread, has_baton);
    dispatch_calls();
    for (std::thread &executor : executors) executor.join();
}
