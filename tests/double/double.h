/* The controls of the driver double: a strict libcuda.so.1 and libamdhip64.so.6 for machines with
 * no GPU. Both show the same two devices. docs/testing.md has the rules that they enforce.
 *
 * Every control may be called from any thread. Error codes are the vendors' numbers. */
#ifndef POND_TESTS_DOUBLE_DOUBLE_H
#define POND_TESTS_DOUBLE_DOUBLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)

enum { DOUBLE_DEVICES = 2 };
enum { DOUBLE_PAGE_DESCRIPTOR = 1, DOUBLE_PAGE_FABRIC = 8, DOUBLE_PAGE_RDMA = 16 };

/* Change these only while no other thread is in the driver. */
typedef struct {
  uint64_t capacity;        /* of each device; $MILLPOND_DOUBLE_CAPACITY, or 8 GiB */
  uint64_t max_reservation; /* larger reservations of addresses are refused */
  unsigned polls;           /* work starts once it has been queried this often */
  bool has_virtual_memory, has_peers;
  bool records_breaches; /* a breach fails its call instead of aborting */
  /* Every call that may wait for the device does, and kernels load lazily. It is set by
   * MILLPOND_DOUBLE_WAITS=1. */
  bool waits;
  unsigned page_features;    /* DOUBLE_PAGE_* that the devices claim; all but fabric handles */
  unsigned refused_features; /* those that creating a page then does not permit */
} double_settings_t;

extern double_settings_t double_settings;

/* Restores the settings, ends injected failures and poison, and forgets breaches and calls. */
void double_reset(void);

/* The last recorded breach, as "CALL: what was wrong", or "". */
const char *double_last_breach(void);

/* The DOUBLE_PAGE_* with which the page at an address was created. */
unsigned double_page_features(const void *address);

/* A green context of a device whose primary context is retained, to make current with CUDA. It has
 * streams and events of its own, and a default stream. */
void *double_green_context(int device);

/* Queues work that lasts until double_resume(), as a long kernel would. `stream` is a native
 * handle; `device` matters only for the special ones. */
typedef struct double_op double_stall_t;
double_stall_t *double_stall(int device, void *stream);
void double_resume(double_stall_t *stall);

/* Runs a stream's work, up to any stall or unmet wait. Returns whether it has none left. */
bool double_run(int device, void *stream);

/* Makes the `nth` matching call from now (1 is the next) return `error` and do nothing, and with
 * `persistent` every later one too; `nth` 0 ends that. `call` is the start of a function's name, or
 * NULL for all but those that give something back. */
void double_fail(const char *call, uint64_t nth, int error, bool persistent);

/* A sticky error, such as 700: every call that involves a device returns it, and no work runs. */
void double_poison(int error);

typedef struct {
  uint64_t calls, failures; /* since the last reset; the second are the injected ones */
  uint64_t streams, events, handles, mappings, reservations, allocations, contexts; /* live */
  uint64_t device_bytes[DOUBLE_DEVICES], pinned_bytes, managed_bytes;
} double_counts_t;

double_counts_t double_counts(void);

static inline uint64_t double_objects(void) {
  double_counts_t c = double_counts();
  return c.streams + c.events + c.handles + c.mappings + c.reservations + c.allocations +
         c.contexts;
}

#pragma GCC visibility pop

#endif
