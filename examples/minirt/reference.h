/* The client's arithmetic in the same order, as plain loops on one thread with no millpond. */
#ifndef MINIRT_REFERENCE_H
#define MINIRT_REFERENCE_H

#include <stdint.h>

/* Trains for `steps` steps, and returns the loss of the last. */
float reference_train(uint64_t steps);

#endif
