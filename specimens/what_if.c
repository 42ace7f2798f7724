/* Programs of several shapes. A second argument such as long_branch=25% really makes that change. */
#include <dwell.h>

#include "specimen.h"

static const char *change = "";
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static int belt[2];

static long long scaled(const char *name, long long time) {
    size_t length = strlen(name);
    return strncmp(change, name, length) == 0 && change[length] == '=' ? time * atoi(change + length + 1) / 100 : time;
}

#define STEP(name, time)                                                                           \
    FUNCTION void *name(void *unused) {                                                            \
        for (long long until = CPU() + scaled(#name, time); CPU() < until;) ROUNDS(10000);         \
        return unused;                                                                             \
    }

STEP(long_branch, 240 * MS)
STEP(short_branch, 140 * MS)
STEP(wrap_up, 60 * MS)
STEP(decode, 1 * MS)
STEP(encode, 3 * MS)
STEP(update_table, scaled("table_lock", 4 * MS))
STEP(prepare, 1 * MS)
STEP(background, 150 * MS)

FUNCTION void poll_device(void) { nap(scaled("poll_device", 100 * MS)); }

static void *feed(void *unused) {
    for (int frame = 0; frame < 100; frame++) decode(NULL), CHECK(write(belt[1], "f", 1) == 1);
    return unused;
}

static void *serve(void *unused) {
    for (int request = 0; request < 40; request++) {
        prepare(NULL);
        pthread_mutex_lock(&table_lock);
        update_table(NULL);
        pthread_mutex_unlock(&table_lock);
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[4];
    int count = 0;
    char frame;
    if (argc > 2) change = argv[2];
    if (MODE("branches")) threads[count++] = start(long_branch), threads[count++] = start(short_branch);
    if (MODE("convoy")) while (count < 2) threads[count++] = start(serve);
    if (MODE("crowd")) for (threads[count++] = start(long_branch); count < 4;) threads[count++] = start(background);
    if (MODE("device")) poll_device(), long_branch(NULL);
    if (MODE("pipeline")) {
        CHECK(pipe(belt) == 0);
        threads[count++] = start(feed);
        for (int done = 0; done < 100; done++) CHECK(read(belt[0], &frame, 1) == 1), encode(NULL);
    }
    for (int thread = 0; thread < count; thread++) pthread_join(threads[thread], NULL);
    dwell_phase_begin("last");
    for (long long until = CPU() + scaled("last", 40 * MS); CPU() < until;) ROUNDS(10000);
    dwell_phase_end();
    wrap_up(NULL);
}
