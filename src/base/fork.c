#include "base/fork.h"

unsigned pond_forks;

static void count_fork(void) { pond_forks++; }

POND_AT_FORK(POND_RANK_LEAF, NULL, NULL, count_fork)
