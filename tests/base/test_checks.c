/* Each check of a checked build fails when it should. Each mistake has a process of its own. */
#define WANTS_TSANS_LOCK_ORDER
#include <string.h>
#include <sys/resource.h>

#include "base/fork.h"
#include "support/child.h"

static pond_mutex_t outer = POND_MUTEX(POND_RANK_POOL), sibling = POND_MUTEX(POND_RANK_POOL);
static pond_mutex_t inner = POND_MUTEX(POND_RANK_DEVICE);

/* Returns the status of a child that makes the mistake, and which must print `words`. */
static int status_after(void (*mistake)(void), const char *words) {
  FILE *log = tmpfile();
  assert_non_null(log);
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    dup2(fileno(log), STDERR_FILENO);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(SIGABRT, SIG_DFL);
    alarm(60);
    mistake();
    _exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  char text[512] = "";
  assert_in_range(pread(fileno(log), text, sizeof text - 1, 0), 1, sizeof text);
  fclose(log);
  if (!strstr(text, words)) fail_msg("It said: %s", text);
  return status;
}

static void assert_aborts(void (*mistake)(void), const char *words) {
  int status = status_after(mistake, words);
  assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

#define MISTAKE(name, words, statements)        \
  static void make_##name(void) { statements; } \
  TEST(name) { assert_aborts(make_##name, words); }

MISTAKE(a_false_assertion, "`getpid() == 0` is false", POND_ASSERT(getpid() == 0))
MISTAKE(a_mutex_that_was_only_zeroed, "POND_RANK_NONE", pond_lock(&(pond_mutex_t){0}))
MISTAKE(the_wrong_order, "taken after", pond_lock(&inner); pond_lock(&outer))
MISTAKE(a_try_in_the_wrong_order, "taken after", pond_lock(&inner); pond_try_lock(&outer))
MISTAKE(two_of_one_rank, "taken after", pond_lock(&outer); pond_lock(&sibling))
MISTAKE(a_sibling_after_an_inner_lock, "taken after", pond_lock(&outer); pond_lock(&inner);
        pond_lock_same_rank(&sibling))
MISTAKE(one_mutex_twice, "taken twice", pond_lock(&outer); pond_lock_same_rank(&outer))
MISTAKE(unlocking_what_is_not_held, "pond_holds(", pond_unlock(&outer))
MISTAKE(holding_only_a_sibling, "pond_holds(", pond_lock(&sibling); POND_ASSERT_HELD(&outer))
MISTAKE(holding_a_forbidden_rank, "pond_holds_rank(", pond_lock(&outer);
        POND_ASSERT_NOT_HOLDING(POND_RANK_POOL))
MISTAKE(holding_any_lock, "pond_holds_any_from(", pond_lock(&inner); POND_ASSERT_NO_LOCKS())

MISTAKE(waiting_with_a_pools_lock, "POND_RANK_POOL", pond_lock(&outer); pond_lock(&inner);
        pond_cond_wait(&(pond_cond_t){0}, &inner))

static void take_outer(void) { pond_lock(&outer); }

static void fork_with_misplaced_handler(void) {
  static pond_fork_entry_t entry = {.prepare = take_outer};
  pond_fork_table_add(POND_RANK_DEVICE, &entry);
  fork();
}

TEST(a_fork_handler_of_the_wrong_rank) {
  assert_aborts(fork_with_misplaced_handler, "taken after");
}

#ifdef UNDER_TSAN
/* Ranks know nothing of the program's own mutexes. */
static void take_with_the_programs_in_both_orders(void) {
  static pthread_mutex_t programs = PTHREAD_MUTEX_INITIALIZER;
  pond_lock(&outer);
  pthread_mutex_lock(&programs);
  pond_unlock(&outer);
  pond_lock(&outer);
}

TEST(tsan_sees_the_mutexes) {
  assert_int_not_equal(status_after(take_with_the_programs_in_both_orders, "lock-order"), 0);
}
#endif

TEST(the_right_order_and_declared_exceptions_pass) {
  pond_lock(&outer);
  pond_lock_same_rank(&sibling);
  assert_true(pond_try_lock(&inner));
  pond_unlock(&outer);
  assert_false(pond_holds(&outer));
  assert_true(pond_holds_rank(POND_RANK_POOL));
  assert_true(pond_try_lock_out_of_order(&outer));
  pond_unlock(&inner);
  assert_false(pond_holds_any_from(POND_RANK_DEVICE));
  pond_unlock(&sibling);
  pond_unlock(&outer);
  assert_false(pond_holds_any_from(POND_RANK_NONE));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_false_assertion),
      cmocka_unit_test(a_mutex_that_was_only_zeroed),
      cmocka_unit_test(the_wrong_order),
      cmocka_unit_test(a_try_in_the_wrong_order),
      cmocka_unit_test(two_of_one_rank),
      cmocka_unit_test(a_sibling_after_an_inner_lock),
      cmocka_unit_test(one_mutex_twice),
      cmocka_unit_test(unlocking_what_is_not_held),
      cmocka_unit_test(holding_only_a_sibling),
      cmocka_unit_test(holding_a_forbidden_rank),
      cmocka_unit_test(holding_any_lock),
      cmocka_unit_test(waiting_with_a_pools_lock),
      cmocka_unit_test(a_fork_handler_of_the_wrong_rank),
#ifdef UNDER_TSAN
      cmocka_unit_test(tsan_sees_the_mutexes),
#endif
      cmocka_unit_test(the_right_order_and_declared_exceptions_pass),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
