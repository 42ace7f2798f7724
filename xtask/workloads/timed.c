/* Runs a command, and writes to the file "timed" how long it took and what its profiler had used by then. */
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* The parent's CPU time, without dwell's threads that load modules and look names up. */
static double profiler_cpu(void) {
    char path[128], name[32];
    double total = 0, nanoseconds;
    glob_t threads;
    snprintf(path, sizeof path, "/proc/%d/task/*", getppid());
    if (glob(path, 0, NULL, &threads) != 0) return 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        snprintf(path, sizeof path, "%s/comm", threads.gl_pathv[i]);
        FILE *file = fopen(path, "r");
        if (!file || fscanf(file, "%31s", name) != 1 || strcmp(name, "names") == 0) continue;
        snprintf(path, sizeof path, "%s/schedstat", threads.gl_pathv[i]);
        file = fopen(path, "r");
        if (file && fscanf(file, "%lf", &nanoseconds) == 1) total += nanoseconds / 1e9;
    }
    return total;
}

int main(int argc, char **argv) {
    struct rusage usage;
    int status;
    double start = now();
    if (argc < 2) return 2;
    if (fork() == 0) _exit(execvp(argv[1], argv + 1));
    wait4(-1, &status, 0, &usage);
    double elapsed = now() - start;
    double cpu = usage.ru_utime.tv_sec + usage.ru_stime.tv_sec + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
    fprintf(fopen("timed", "w"), "%f %f %f %ld\n", elapsed, cpu, profiler_cpu(), usage.ru_nvcsw + usage.ru_nivcsw);
    return status != 0;
}
