#include "reference.h"

#include "model.h"

typedef struct {
  float hidden[BATCH][HIDDEN], error[BATCH][OUTPUTS];
} activations_t;

static float forward(const parameters_t *p, const batch_t *batch, activations_t *a) {
  float squares = 0;
  for (int n = 0; n < BATCH; n++) {
    for (int h = 0; h < HIDDEN; h++) {
      float sum = 0;
      for (int i = 0; i < INPUTS; i++) sum += batch->x[n][i] * p->w1[i][h];
      sum += p->b1[h];
      a->hidden[n][h] = sum > 0 ? sum : 0;
    }
    for (int o = 0; o < OUTPUTS; o++) {
      float sum = 0;
      for (int h = 0; h < HIDDEN; h++) sum += a->hidden[n][h] * p->w2[h][o];
      a->error[n][o] = sum + p->b2[o] - batch->y[n][o];
      squares += a->error[n][o] * a->error[n][o];
    }
  }
  return squares / (BATCH * OUTPUTS);
}

static void backward(const parameters_t *p, const batch_t *batch, const activations_t *a,
                     parameters_t *gradient) {
  for (int n = 0; n < BATCH; n++) {
    for (int h = 0; h < HIDDEN; h++) {
      float sum = 0;
      for (int o = 0; o < OUTPUTS; o++) sum += a->error[n][o] * p->w2[h][o];
      float delta = a->hidden[n][h] > 0 ? sum : 0;
      for (int i = 0; i < INPUTS; i++) gradient->w1[i][h] += batch->x[n][i] * delta;
      gradient->b1[h] += delta;
      for (int o = 0; o < OUTPUTS; o++) gradient->w2[h][o] += a->hidden[n][h] * a->error[n][o];
    }
    for (int o = 0; o < OUTPUTS; o++) gradient->b2[o] += a->error[n][o];
  }
}

static void descend(parameters_t *p, const parameters_t *gradient) {
  for (int h = 0; h < HIDDEN; h++) {
    for (int i = 0; i < INPUTS; i++) p->w1[i][h] -= RATE * gradient->w1[i][h];
    p->b1[h] -= RATE * gradient->b1[h];
    for (int o = 0; o < OUTPUTS; o++) p->w2[h][o] -= RATE * gradient->w2[h][o];
  }
  for (int o = 0; o < OUTPUTS; o++) p->b2[o] -= RATE * gradient->b2[o];
}

float reference_train(uint64_t steps) {
  parameters_t parameters = model_initial_parameters();
  float loss = 0;
  for (uint64_t step = 0; step < steps; step++) {
    batch_t batch = model_batch(step);
    activations_t activations;
    parameters_t gradient = {0};
    loss = forward(&parameters, &batch, &activations);
    backward(&parameters, &batch, &activations, &gradient);
    descend(&parameters, &gradient);
  }
  return loss;
}
