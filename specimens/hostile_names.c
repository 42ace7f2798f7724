/* A function and a thread whose names mean something to a shell, a terminal or a page. */
#include <sys/prctl.h>

#include "specimen.h"

/* The test renames this symbol with objcopy. */
FUNCTION void renamed_later(void) { SPIN(100 * MS); }

int main(void) {
    prctl(PR_SET_NAME, "a;b \033[31m\n\xff'\"");
    renamed_later();
    nap(20 * MS);
}
