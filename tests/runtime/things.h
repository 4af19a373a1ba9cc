/* Things to keep in managers and caches, and threads that race to make them. */
#ifndef POND_TESTS_RUNTIME_THINGS_H
#define POND_TESTS_RUNTIME_THINGS_H

#include <millpond/resources.h>
#include <pthread.h>
#include <stdatomic.h>

#include "support/gate.h"
#include "support/testing.h"

/* It is its own value, and says how making it goes. */
typedef struct {
  atomic_int made, destroyed; /* `made` counts failed attempts too */
  uint64_t bytes;
  pond_status_t status;
  const char *message;
  gate_t *entered, *proceed; /* making it opens the one, and waits for the other */
} thing_t;

pond_status_t thing_make(void *thing, pond_creation_t *creation);
void thing_destroy(void *thing);

/* A lookup-or-create on a thread of its own. */
typedef struct request_t {
  pond_status_t (*call)(struct request_t *request); /* sets `result` */
  void *owner;                                      /* the manager or the cache */
  const char *key;
  pond_creator_t create;
  void *arg;

  pthread_t thread;
  void *result;
  pond_status_t status;
  char error[640];
} request_t;

void request_start(request_t *request);
/* Returns once the request is waiting in the library, for another thread's creator. */
void request_start_waiting(request_t *request);
void request_join(request_t *request);

#define assert_invalid(call, words) assert_fails(call, POND_INVALID_ARGUMENT, words)

/* Each test gets a private manager as its state, and must leave the library's heap empty. */
int manager_set_up(void **state);
int manager_tear_down(void **state);
#define MANAGER_TEST(name) cmocka_unit_test_setup_teardown(name, manager_set_up, manager_tear_down)

#endif
