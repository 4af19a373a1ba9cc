/* The problem that the client and the reference both solve: fitting
 * y = relu(x w1 + b1) w2 + b2 to generated data, by gradient descent on the mean squared error. */
#ifndef MINIRT_MODEL_H
#define MINIRT_MODEL_H

#include <stdint.h>

/* Macros, since they are also pasted into the text of shapes and kernels. */
#define BATCH 64
#define INPUTS 8
#define HIDDEN 32
#define OUTPUTS 4
#define RATE 0.001f /* for gradients that are summed over a batch */

typedef struct {
  float w1[INPUTS][HIDDEN], b1[HIDDEN];
  float w2[HIDDEN][OUTPUTS], b2[OUTPUTS];
} parameters_t;

typedef struct {
  float x[BATCH][INPUTS], y[BATCH][OUTPUTS];
} batch_t;

/* Both are the same on every run. */
parameters_t model_initial_parameters(void);
batch_t model_batch(uint64_t step);

#endif
