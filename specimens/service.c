/* Runs until its input ends. One thread works all along, and each line starts another that stalls once. */
#include "specimen.h"

static pthread_mutex_t store_lock = PTHREAD_MUTEX_INITIALIZER;

FUNCTION void serve(void) { SPIN(2 * MS); }
FUNCTION void rest(void) { nap(2 * MS); }
FUNCTION void compact(void) { SPIN(200 * MS); }

FUNCTION void *old_thread(void *unused) {
    for (;;) {
        pthread_mutex_lock(&store_lock);
        serve();
        pthread_mutex_unlock(&store_lock);
        rest();
    }
    return unused;
}

FUNCTION void *new_thread(void *unused) {
    pthread_mutex_lock(&store_lock);
    compact();
    nap(100 * MS);
    pthread_mutex_unlock(&store_lock);
    return unused;
}

int main(void) {
    start(old_thread);
    report("ready", getpid());
    for (char byte; read(0, &byte, 1) == 1; report("done", 1)) pthread_join(start(new_thread), NULL);
}
