/* The controls of the driver double: a strict libcuda.so.1 and libamdhip64.so.6 for machines with
 * no GPU. Both show the same two devices. docs/double.md has the rules that they enforce.
 *
 * Link with millpond_use_double(TARGET). That defines DOUBLE_HAS_CUDA and DOUBLE_HAS_HIP as 1 or 0,
 * and where one is 1, the test may also include that vendor's header and call the driver itself.
 *
 * Every control may be called from any thread, from a host function, and in a forked child. Error
 * codes are the vendors' numbers. An unknown setting or counter aborts. */
#ifndef POND_TESTS_DOUBLE_DOUBLE_H
#define POND_TESTS_DOUBLE_DOUBLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)

enum { DOUBLE_DEVICES = 2 };

/* Restores the settings, ends injected failures, poison and shutdown, forgets breaches and calls,
 * and restarts the peaks. Live objects and queued work stay. */
void double_reset(void);

/* Changes a setting, and returns its old value. The environment variable MILLPOND_DOUBLE_<NAME>, in
 * capitals, replaces a default.
 *
 *   name             default  meaning
 *   capacity         80 GiB   bytes of each device
 *   devices          2        how many are visible: 0, 1 or 2
 *   version          13000    of the CUDA driver; cuGetProcAddress hides what is newer
 *   vmm              1        0: the devices have no virtual memory management
 *   peers            1        0: the devices cannot reach each other
 *   max_reservation  -1       larger address reservations are refused; -1: none is
 *   dirty            256      this many bytes at the start of new memory are not zero
 *   polls            8        work starts once it has been queried this often; -1: never
 *   patience_ms      500      work starts once it is about this old; 0: at once; -1: never
 *   blocking_free    0        1: cuMemFree, cuMemFreeHost and cuMemUnmap also wait for the device
 *   pedantic         1        what the vendors leave unsaid is forbidden: virtual memory calls
 *                             need a context, and are unsafe during a capture
 *   strict_shutdown  0        1: a call after shutdown is a breach, not just error 4
 *   record_breaches  0        1: a breach is recorded and fails its call, instead of aborting */
int64_t double_set(const char *name, int64_t value);

/* ---- Breaches ---- */

/* The oldest recorded breach not yet taken, as "CALL: what was wrong", or NULL. The text lasts
 * until this thread's next call of this function. */
const char *double_take_breach(void);

/* ---- Queued work ---- */

typedef struct double_stall double_stall_t;

/* Queues work that lasts until double_resume(), as a long kernel would. `stream` is a native
 * handle; `device` matters only for the special ones (NULL, legacy, per-thread). */
double_stall_t *double_stall(int device, void *stream);
void double_resume(double_stall_t *stall);

/* Runs all work that is not behind a stall or an unmet wait for a value, and waits for it. */
void double_run_all(void);

/* ---- Kernels ---- */

/* Called once for the whole grid, on one of the double's threads. */
typedef void double_kernel_fn(void **params, const unsigned grid[3], const unsigned block[3]);

/* Makes `name` a function of every module. `param_sizes` ends with 0, and must outlive the kernel.
 *
 * A module whose image is the text "double-module:PATH" also has the functions of the shared object
 * at PATH. Beside each function NAME, that exports `const unsigned NAME_params[]`, ending with 0.
 *
 * Parameters are copied at the launch. Each aligned 8 bytes of them that point into the driver's
 * memory count as a use of that address, until the kernel has run. */
void double_add_kernel(const char *name, double_kernel_fn *kernel, const unsigned *param_sizes);

/* For a kernel or a host function: a breach, and false, unless its stream's device may write all of
 * these bytes now. Touching unmapped memory without asking is a plain segmentation fault. */
bool double_check_access(const void *address, size_t size);

/* ---- Injected failures ---- */

/* Makes the `nth` matching call from now (1 is the next) return `error` and do nothing, and with
 * `persistent` every later one too. It replaces the previous injection; `nth` 0 just ends that.
 *
 * `call` is a name without _v2 or _ptsz, such as "cuMemCreate"; or "*" for every call; or NULL for
 * all but those that give something back (free, destroy, release, unmap, unregister, pop, and the
 * calls that set the current context or device). */
void double_fail(const char *call, uint64_t nth, int error, bool persistent);

/* A sticky error, such as 700: every call that involves a device returns it, and queued work,
 * host functions included, is dropped. */
void double_poison(int error);

/* Every later call returns 4. This also happens at exit, in a handler registered when the driver
 * was initialised. */
void double_shut_down(void);

/* ---- Counters ---- */

/* Calls of one function (named as for double_fail), or with NULL of all, since the last reset. */
uint64_t double_calls(const char *call);

/* Live objects: "streams" (created ones), "events", "handles" (not yet released), "mappings",
 * "reservations", "allocations" (device, managed and pinned), "registrations", "modules", "graphs"
 * (executable ones too), "contexts" (references to primary contexts), and "objects" for the sum of
 * all these. What a context's reset destroyed stays counted, as the leak that it is.
 *
 * Also "pinned_bytes", "managed_bytes", "pending" (queued operations), "waiters" (threads blocked
 * in the driver), and since the last reset "failures" (injected) and "breaches". */
uint64_t double_count(const char *name);

/* Bytes of a device's capacity that are held, and the most since the last reset. */
uint64_t double_bytes(int device);
uint64_t double_peak_bytes(int device);

#pragma GCC visibility pop

#endif
