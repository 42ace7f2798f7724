/* What the guest's shell lacks: `as UID COMMAND...`, `send FILE...` and `off`. */
#include <sys/reboot.h>
#include <termios.h>

#include "../../specimens/specimen.h"

int main(int argc, char **argv) {
    if (MODE("as")) {
        CHECK(setgid(atoi(argv[2])) == 0 && setuid(atoi(argv[2])) == 0 && execv(argv[3], argv + 3) == 0);
    } else if (MODE("send")) {
        for (int i = 2; i < argc; i++) {
            FILE *file = fopen(argv[i], "rb");
            CHECK(file);
            printf("\nFILE %s ", argv[i]);
            for (int byte; (byte = getc(file)) != EOF;) printf("%02x", byte);
            puts("");
        }
    } else {
        tcdrain(1);
        reboot(RB_POWER_OFF);
    }
}
