/* One random program on a simulated device, with every call of it checked. */
#ifndef TESTS_RANDOM_SIM_RUN_H
#define TESTS_RANDOM_SIM_RUN_H

#include "checked.h"

/* Adds to `tally`, and stops at the first breach. Returns the number of steps that it began. */
unsigned sim_run(uint64_t seed, sabotage_t sabotage, tally_t *tally);

#endif
