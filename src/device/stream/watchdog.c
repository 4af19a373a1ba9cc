#include "device/stream/watchdog.h"

#include <sys/resource.h>

#include "base/fork.h"
#include "device/stream/barrier.h"

/* The watchdog acts after this many quiet ticks. A process that compiles a kernel, pins memory or
 * loads data may keep the driver or a gate closed for longer, but it takes many page faults
 * meanwhile. */
enum { QUIET_TICKS = 30, FEW_FAULTS = 64, CAUSES_AT_A_TIME = 64 };

_Atomic uint64_t pond_watchdog_tick = 1000000000;

static pond_mutex_t lock = POND_MUTEX(POND_RANK_WATCHDOG); /* guards the next two */
static bool running;
static bool wanted;              /* a gate has closed since the watchdog last thought of ending */
static atomic_bool nudging;      /* a thread is making the round of the GPUs */
static _Atomic uintptr_t nudged; /* the address of the GPU that it has got to */
static _Atomic uint64_t nudges;  /* how many have begun */

static void forget_threads(void) {
  running = false;
  atomic_store(&nudging, false);
}

POND_LOCK_AT_FORK_AND_RESET(POND_RANK_WATCHDOG, lock, forget_threads)

static void *nudge_all(void *arg) {
  (void)arg;
  for (pond_device_t *gpu; (gpu = pond_barriers_next_gpu(atomic_load(&nudged)));) {
    atomic_fetch_add(&nudges, 1);
    atomic_store(&nudged, (uintptr_t)gpu);
    gpu->ops->nudge(gpu);
    pond_device_unref(gpu);
  }
  atomic_store(&nudged, 0);
  atomic_store(&nudging, false);
  return NULL;
}

static void *fail_event(void *event) {
  pond_event_complete(event, POND_FAILED_PRECONDITION,
                      "The GPU's driver was waiting for a stream that waited for this event, so "
                      "the event was failed to end the deadlock. CUDA does that to load a kernel: "
                      "launch each kernel once beforehand, or set CUDA_MODULE_LOADING=EAGER.");
  pond_event_unref(event);
  return NULL;
}

/* Each event gets a thread, since its callbacks may block in the driver until all gates are open.
 * Returns whether there may be more. */
static bool fail_causes(uintptr_t gpu) {
  pond_event_t *events[CAUSES_AT_A_TIME];
  size_t count = pond_barriers_list_causes(gpu, events, CAUSES_AT_A_TIME);
  for (size_t i = count; i-- > 0;) {
    if (pond_thread_start(fail_event, events[i]) != POND_OK) pond_event_unref(events[i]);
  }
  return count == CAUSES_AT_A_TIME;
}

static long count_faults(void) {
  struct rusage usage = {0};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

static bool is_any_gpu_held_up(void) {
  pond_device_t *gpu = pond_barriers_next_gpu(0);
  if (gpu) pond_device_unref(gpu);
  return gpu != NULL;
}

/* A gate may have closed since the watchdog looked. If none has, the watchdog counts as ended. */
static bool is_wanted(void) {
  pond_lock(&lock);
  bool answer = running = wanted;
  wanted = false;
  pond_unlock(&lock);
  return answer;
}

static void *watch(void *arg) {
  (void)arg;
  uint64_t nudges_seen = 0;
  for (unsigned quiet_ticks = 0;;) {
    long faults = count_faults();
    pond_sleep(atomic_load(&pond_watchdog_tick));
    if (!is_any_gpu_held_up()) {
      if (!is_wanted()) return NULL;
      quiet_ticks = 0;
    } else if (!atomic_exchange(&nudging, true)) {
      quiet_ticks = 0;
      if (pond_thread_start(nudge_all, NULL) != POND_OK) atomic_store(&nudging, false);
    } else {
      pond_barriers_open_overdue();
      /* The ticks are of one nudge that hangs. Another nudge, or a later gate, has its own. */
      uintptr_t gpu = atomic_load(&nudged);
      uint64_t nudges_now = atomic_load(&nudges);
      if (nudges_now != nudges_seen) quiet_ticks = 0;
      nudges_seen = nudges_now;
      bool quiet = count_faults() - faults < FEW_FAULTS;
      if (quiet_ticks < QUIET_TICKS) quiet_ticks = quiet ? quiet_ticks + 1 : 0;
      if (quiet_ticks == QUIET_TICKS && !fail_causes(gpu)) quiet_ticks = 0;
    }
  }
}

/* If no thread can be had, the next gate tries again. */
void pond_watchdog_start(void) {
  pond_lock(&lock);
  bool start = !running;
  running = true;
  wanted = !start;
  pond_unlock(&lock);
  if (!start || pond_thread_start(watch, NULL) == POND_OK) return;
  pond_lock(&lock);
  running = false;
  pond_unlock(&lock);
}
