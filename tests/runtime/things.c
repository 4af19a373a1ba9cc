#include "runtime/things.h"

#include <stdio.h>

#include "base/thread.h"
#include "support/heap_spy.h"

pond_status_t thing_make(void *thing, pond_creation_t *creation) {
  thing_t *self = thing;
  atomic_fetch_add_explicit(&self->made, 1, memory_order_relaxed);
  if (self->entered) gate_open(self->entered);
  if (self->proceed) gate_pass(self->proceed);
  /* Set on failure too, when the library must ignore them. */
  creation->value = self;
  creation->destroy = thing_destroy;
  creation->bytes = self->bytes;
  if (self->message) snprintf(creation->message, sizeof creation->message, "%s", self->message);
  return self->status;
}

void thing_destroy(void *thing) {
  atomic_fetch_add_explicit(&((thing_t *)thing)->destroyed, 1, memory_order_relaxed);
}

static void *run(void *request) {
  request_t *self = request;
  self->status = self->call(self);
  snprintf(self->error, sizeof self->error, "%s", pond_last_error());
  return NULL;
}

void request_start(request_t *request) {
  assert_int_equal(pthread_create(&request->thread, NULL, run, request), 0);
}

void request_join(request_t *request) { assert_int_equal(pthread_join(request->thread, NULL), 0); }

static gate_t *_Atomic opens_on_wait;

__typeof__(pond_cond_wait_until) real_cond_wait __asm__("__real_pond_cond_wait_until");
__typeof__(pond_cond_wait_until) open_then_cond_wait __asm__("__wrap_pond_cond_wait_until");

bool open_then_cond_wait(pond_cond_t *cond, pond_mutex_t *mutex, uint64_t deadline) {
  gate_t *gate = atomic_exchange(&opens_on_wait, NULL);
  if (gate) gate_open(gate);
  return real_cond_wait(cond, mutex, deadline);
}

void request_start_waiting(request_t *request) {
  gate_t waiting;
  gate_init(&waiting);
  opens_on_wait = &waiting;
  request_start(request);
  gate_pass(&waiting);
}

int manager_set_up(void **state) {
  pond_resource_manager_t *manager;
  assert_ok(pond_resource_manager_create(&manager));
  *state = manager;
  return 0;
}

int manager_tear_down(void **state) {
  heap_fail(0, 0);
  pond_resource_manager_release(*state);
  assert_heap_empties();
  return 0;
}
