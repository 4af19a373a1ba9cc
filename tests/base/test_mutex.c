/* No thread sleeps for ever on a mutex whose unlocking changes from a store to an exchange. */
#include <pthread.h>
#include <sched.h>

#include "base/lock.h"
#include "support/testing.h"

static void *lock_and_unlock(void *mutex) {
  pond_futex_lock(mutex);
  pond_futex_unlock(mutex);
  return NULL;
}

TEST(the_first_waiter_gets_a_mutex_whose_holder_did_not_see_it) {
  pond_mutex_t mutex = POND_MUTEX(POND_RANK_POOL);
  pthread_t waiter;
  pond_futex_lock(&mutex);
  assert_int_equal(pthread_create(&waiter, NULL, lock_and_unlock, &mutex), 0);
  while (mutex.state != POND_CONTENDED) sched_yield();
  for (int i = 0; i < 100; i++) sched_yield();
  mutex.state = POND_UNLOCKED; /* as an unlock does that began before the waiter came */
  pthread_join(waiter, NULL);
  assert_int_equal(mutex.history, POND_AWAITED);
}

enum { THREADS = 4, TURNS = 3 };
static struct {
  pond_mutex_t mutex;
  int count;
} counters[500];

static void *count_on_each(void *unused) {
  for (size_t i = 0; i < TURNS * COUNT_OF(counters); i++) {
    pond_futex_lock(&counters[i / TURNS].mutex);
    int count = counters[i / TURNS].count;
    if (i % 100 == 0) sched_yield();
    counters[i / TURNS].count = count + 1;
    pond_futex_unlock(&counters[i / TURNS].mutex);
  }
  return unused;
}

TEST(threads_that_meet_at_new_mutexes_exclude_each_other) {
  pthread_t threads[THREADS];
  for (size_t i = 0; i < THREADS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, count_on_each, NULL), 0);
  for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  for (size_t i = 0; i < COUNT_OF(counters); i++)
    assert_int_equal(counters[i].count, THREADS * TURNS);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_first_waiter_gets_a_mutex_whose_holder_did_not_see_it),
      cmocka_unit_test(threads_that_meet_at_new_mutexes_exclude_each_other),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
