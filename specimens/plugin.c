/* A library whose one busy function is named by -DWORK. */
#include "specimen.h"

FUNCTION static void WORK(void) { SPIN(150 * MS); }

void run(void) {
    WORK();
    NO_TAIL_CALL;
}
