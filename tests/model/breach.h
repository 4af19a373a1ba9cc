/* The first rule that a run has seen broken.
 *
 * Checks run under the library's locks and on its threads, where a failed cmocka assertion must not
 * jump out. So they leave a note here, and the run winds down in good order. Thread-safe. */
#ifndef TESTS_RANDOM_BREACH_H
#define TESTS_RANDOM_BREACH_H

#include <inttypes.h>
#include <millpond/status.h>
#include <stdbool.h>

typedef enum {
  RULE_NONE,
  RULE_ORDER,     /* promise 2: no two unordered users share a byte */
  RULE_ROOM,      /* promise 1: idle pages are always usable */
  RULE_WAIT,      /* nobody waits without need */
  RULE_DRIVER,    /* the driver is called as its contract demands */
  RULE_API,       /* results and statistics are as the headers say */
  RULE_STRUCTURE, /* the pool's records agree with each other */
} rule_t;

/* Notes a breach, unless there is one already. */
__attribute__((format(printf, 2, 3))) void breach_note(rule_t rule, const char *format, ...);

rule_t breach_rule(void);
const char *breach_text(void);
void breach_clear(void);

/* Yields whether `condition` holds, and notes a breach if not. */
#define HOLDS(rule, condition, ...) ((condition) ? true : (breach_note(rule, __VA_ARGS__), false))

#define EXPECT(...) ((void)HOLDS(__VA_ARGS__))

#define SUCCEEDS(call) HOLDS(RULE_API, (call) == POND_OK, "%s: %s", #call, pond_last_error())
#define EXPECT_OK(call) ((void)SUCCEEDS(call))

#endif
