/* Known numbers of system calls: some fail, some signal nobody, some are slow. */
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "specimen.h"

static char buffer[1 << 20];

FUNCTION void read_zeros(void) {
    int zeros = open("/dev/zero", O_RDONLY);
    for (long long until = CPU() + 200 * MS; CPU() < until;) CHECK(read(zeros, buffer, sizeof buffer) > 0);
}

int main(void) {
    int word = 0, counter = eventfd(0, 0);
    for (int i = 0; i < 5000; i++) syscall(SYS_getppid);
    for (int i = 0; i < 300; i++) CHECK(chdir("/no/such/directory") != 0);
    for (int i = 0; i < 200; i++) syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
    for (int i = 0; i < 100; i++) eventfd_write(counter, 1);
    for (int i = 0; i < 10; i++) nap(10 * MS);
    read_zeros();
}
