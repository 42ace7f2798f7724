/* Four threads queue for one lock, which "guilty" holds while it computes or sleeps. */
#include "specimen.h"

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table_rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t no_work = PTHREAD_COND_INITIALIZER;
static int holder_sleeps, uses_rwlock;
static _Atomic int threads_started;
static _Atomic long long waited;

FUNCTION void guilty(void) {
    if (holder_sleeps) nap(6 * MS);
    else SPIN(6 * MS);
}

FUNCTION void innocent(void) { SPIN(MS); }

FUNCTION void take(int for_writing) {
    long long before = blocked_ns();
    if (!uses_rwlock) pthread_mutex_lock(&table_lock);
    else if (for_writing) pthread_rwlock_wrlock(&table_rwlock);
    else pthread_rwlock_rdlock(&table_rwlock);
    waited += blocked_ns() - before;
}

FUNCTION void *worker(void *unused) {
    int is_slow = threads_started++ < 2;
    for (int i = 0; i < 50; i++) {
        take(is_slow);
        if (is_slow) guilty();
        uses_rwlock ? pthread_rwlock_unlock(&table_rwlock) : pthread_mutex_unlock(&table_lock);
        innocent();
    }
    return unused;
}

FUNCTION void *idle_in_pool(void *unused) {
    pthread_mutex_lock(&pool_lock);
    for (;;) pthread_cond_wait(&no_work, &pool_lock);
    return unused;
}

int main(int argc, char **argv) {
    holder_sleeps = MODE("sleeps"), uses_rwlock = MODE("rwlock");
    start(idle_in_pool);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = start(worker);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    report("waited", waited);
}
