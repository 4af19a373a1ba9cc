/* A clock that only the test moves. In a program that links `millpond_test_clock`, the library
 * reads this clock, and its decay threads sleep by it. */
#ifndef POND_TESTS_SUPPORT_CLOCK_H
#define POND_TESTS_SUPPORT_CLOCK_H

#include <stdbool.h>
#include <stdint.h>

extern bool clock_refuses_threads; /* while it is set, none of those can be started */

/* Lets time pass. The clock stops at each deadline on the way, until every thread of the library's
 * is asleep again or has ended. So on return, all that was due has been done. */
void clock_advance(uint64_t milliseconds);

/* How many of the library's threads are left, once each is asleep or has ended. */
unsigned clock_count_threads(void);

#endif
