// dwell.h as C++.
#include "phases.c"
