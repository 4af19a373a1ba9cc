#include "model.h"

/* Uniform in [-1, 1), from the high bits of a linear congruential generator. */
static float next_random(uint64_t *state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (float)(*state >> 40) / (1 << 23) - 1;
}

parameters_t model_initial_parameters(void) {
  parameters_t p = {0};
  uint64_t state = 0;
  for (int j = 0; j < HIDDEN; j++) {
    for (int i = 0; i < INPUTS; i++) p.w1[i][j] = next_random(&state);
    for (int k = 0; k < OUTPUTS; k++) p.w2[j][k] = next_random(&state);
  }
  return p;
}

batch_t model_batch(uint64_t step) {
  batch_t batch;
  uint64_t state = (step + 1) * 0x9e3779b97f4a7c15U;
  for (int i = 0; i < BATCH; i++) {
    float *x = batch.x[i];
    for (int j = 0; j < INPUTS; j++) x[j] = next_random(&state);
    /* The product is beyond a linear model, so the hidden layer has to learn too. */
    for (int j = 0; j < OUTPUTS; j++) batch.y[i][j] = x[j] * x[j + 1] + x[INPUTS - 1 - j];
  }
  return batch;
}
