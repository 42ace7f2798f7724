/* Loads, runs and unloads each library in turn. With "overwrite A B", copies B over A between two runs of it. */
#include <dlfcn.h>

#include "specimen.h"

static void run_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    void (*run)(void) = (void (*)(void))dlsym(library, "run");
    report("address", (long long)run);
    run();
    dlclose(library);
}

static void overwrite(const char *path, const char *with) {
    static char bytes[1 << 20];
    ssize_t size = read(open(with, O_RDONLY), bytes, sizeof bytes);
    CHECK(write(open(path, O_WRONLY | O_TRUNC), bytes, size) == size);
}

int main(int argc, char **argv) {
    if (MODE("overwrite")) {
        run_library(argv[2]);
        overwrite(argv[2], argv[3]);
        run_library(argv[2]);
    } else {
        for (int i = 1; i < argc; i++) run_library(argv[i]);
    }
}
