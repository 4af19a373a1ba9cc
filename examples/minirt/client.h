/* Trains the model through the service. It holds only handles, and knows nothing of millpond. */
#ifndef MINIRT_CLIENT_H
#define MINIRT_CLIENT_H

#include "service.h"

/* The most steps that may be unfinished. Each holds memory, so this is what bounds it. */
enum { CLIENT_STEPS_AHEAD = 4 };

typedef struct {
  handle_t batch, loss;
} step_t;

typedef struct {
  service_t *service;
  handle_t parameters;
  step_t ring[CLIENT_STEPS_AHEAD]; /* the steps whose loss has not been read */
  uint64_t steps_queued, steps_read;
  float first_loss, last_loss;
} client_t;

client_t client_start(service_t *service);
void client_step(client_t *client);
/* Reads the remaining losses, and releases every handle. */
void client_finish(client_t *client);

#endif
