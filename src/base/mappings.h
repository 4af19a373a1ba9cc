/* How many mappings the process has. The kernel allows only so many, and each one slows a fork.
 *
 * Counting them is slow, so the answers are renewed only after a number of questions. Ask before
 * each call that may add one. */
#ifndef POND_BASE_MAPPINGS_H
#define POND_BASE_MAPPINGS_H

#include <stdbool.h>

/* Whether the pools have so many that they should add none just to save time. */
bool pond_mappings_are_many(void);

/* Whether the process has used half of those that the kernel allows it. That implies the above. */
bool pond_mappings_are_short(void);

#endif
