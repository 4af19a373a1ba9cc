/* Gates: work that holds up a stream until the test lets it through, so no test needs to sleep. */
#ifndef POND_TESTS_SUPPORT_GATE_H
#define POND_TESTS_SUPPORT_GATE_H

#include <pthread.h>
#include <stdbool.h>

typedef struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool open, passed;
} gate_t;

/* Makes a closed gate. */
void gate_init(gate_t *gate);

/* The function to launch. It returns once the gate is open. */
void gate_pass(void *gate);

void gate_open(gate_t *gate);

/* Opens the gate when a thread next waits for work on `host` or `sim`. That lets a test see a call
 * block, and still have it return. There is one such gate at a time; NULL leaves none. */
void gate_open_on_wait(gate_t *gate);

bool gate_is_passed(gate_t *gate);
void gate_await_passed(gate_t *gate);

#endif
