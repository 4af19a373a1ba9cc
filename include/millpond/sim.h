/* The simulated device: a GPU's rules with no GPU, for tests and for what-if replay.
 *
 * Its addresses have no memory behind them, so copies and fills take their turn and do nothing.
 * Queued work runs only when pond_sim_advance() is called or a thread has to wait for it, and then
 * on that thread. A stream of another device that waits for it does not make it run. Every call
 * here refuses a device of another platform.
 */
#ifndef MILLPOND_SIM_H
#define MILLPOND_SIM_H

#include <millpond/device.h>

typedef struct pond_sim_options_t {
  size_t struct_size;
  uint64_t capacity_bytes; /* default: 64 TiB, as for pond_device_open("sim") */
} pond_sim_options_t;

/* Creates a simulated device that nobody else can open. Release it with pond_device_release();
 * once its streams are released too, the work that is still queued runs. */
POND_API pond_status_t pond_sim_create(const pond_sim_options_t *options,
                                       pond_device_t **out_device);

/* Native streams, which stand for those of another runtime. Millpond hears nothing of these calls,
 * as it hears nothing of cuStreamDestroy() or of a kernel launch. */

/* A native handle that is a different stream in each thread. NULL is the default stream. */
#define POND_SIM_PER_THREAD ((void *)2)

/* The new stream gets the lowest handle value that is not in use, so values are soon reused. */
POND_API pond_status_t pond_sim_stream_create(pond_device_t *device, void **out_native);
/* Ends the handle at once; the stream's queued work remains. */
POND_API pond_status_t pond_sim_stream_destroy(pond_device_t *device, void *native);
POND_API pond_status_t pond_sim_stream_launch(pond_device_t *device, void *native,
                                              void (*function)(void *), void *arg);

/* For pond_sim_advance(): every stream, destroyed ones and other threads' included. */
#define POND_SIM_ALL_STREAMS ((void *)3)

/* Runs up to `steps` functions, copies and fills of a stream, and stops early where it waits for
 * another. SIZE_MAX steps of POND_SIM_ALL_STREAMS finish everything. */
POND_API pond_status_t pond_sim_advance(pond_device_t *device, void *native, size_t steps);

/* Kinds of call that millpond makes to the simulated driver. */
#define POND_SIM_CALL_RESERVE UINT32_C(1) /* reserving addresses; fails as out of memory */
#define POND_SIM_CALL_CREATE UINT32_C(2)  /* creating a page or a region; the same */
#define POND_SIM_CALL_MAP UINT32_C(4)     /* mapping and granting access */
#define POND_SIM_CALL_UNMAP UINT32_C(8)   /* unmapping, and freeing a region */
#define POND_SIM_CALL_STREAM UINT32_C(16) /* anything on a stream or an event */

/* Of the calls from now on whose kind is in the mask `calls`, lets `skip` succeed and makes the
 * next `count` fail. Replaces the previous setting. */
POND_API pond_status_t pond_sim_fail(pond_device_t *device, uint32_t calls, uint64_t skip,
                                     uint64_t count);

typedef struct pond_sim_stats_t {
  size_t struct_size;
  uint64_t used_bytes, reserved_bytes; /* pages and addresses that are held now */
  uint64_t queued_work;                /* functions, copies, fills and waits not yet finished */
  uint64_t memory_calls, stream_calls; /* made by millpond so far */
  uint64_t injected_failures;
  uint64_t dead_handle_calls; /* calls by millpond that named a destroyed stream */
} pond_sim_stats_t;

POND_API pond_status_t pond_sim_get_stats(pond_device_t *device, pond_sim_stats_t *stats);

#endif
