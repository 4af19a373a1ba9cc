#include "busy.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>

#include "driver.h"

/* It also ends after five seconds, so that it cannot hang a GPU that others share. */
const char spin_image[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry spin(.param .u64 words, .param .u32 value) {\n"
    "  .reg .u64 %at, %end, %now;\n"
    "  .reg .u32 %wanted, %seen;\n"
    "  .reg .pred %closed, %again;\n"
    "  ld.param.u64 %at, [words];\n"
    "  ld.param.u32 %wanted, [value];\n"
    "  st.volatile.u32 [%at+4], %wanted;\n"
    "  membar.sys;\n"
    "  mov.u64 %end, %globaltimer;\n"
    "  add.u64 %end, %end, 5000000000;\n"
    "LOOK:\n"
    "  ld.volatile.u32 %seen, [%at];\n"
    "  mov.u64 %now, %globaltimer;\n"
    "  setp.lt.u32 %closed, %seen, %wanted;\n"
    "  setp.lt.and.u64 %again, %now, %end, %closed;\n"
    "  @%again bra LOOK;\n"
    "  ret;\n"
    "}\n";

static _Atomic uint32_t *words; /* the count of holds that have ended, and the kernel's answer */
static uint32_t holds_begun;
static void *kernel;

static struct {
  pthread_t thread;
  sem_t ended;
  struct timespec deadline;
  atomic_bool ran_out;
} watchdog;

static void make_words(void) {
  if (words) return;
  uint64_t address;
  if (is_cuda) {
    MUST(api.alloc_pinned, (&address, sizeof(uint64_t), POND_GPU_HOST_MAPPED));
  } else {
    MUST(api.hipExtMallocWithFlags, (&address, sizeof(uint64_t), POND_HIP_SIGNAL_MEMORY));
  }
  words = (_Atomic uint32_t *)address;
  words[0] = words[1] = 0;
}

static int close_gate(void *stream, uint32_t value) {
  void *word = (void *)words;
  return is_cuda ? CALL(api.cuStreamWaitValue32_v2, (stream, word, value, POND_GPU_WAIT_AT_LEAST))
                 : CALL(api.hipStreamWaitValue32,
                        (stream, word, value, POND_GPU_WAIT_AT_LEAST, UINT32_MAX));
}

static int launch(void *stream, uint32_t value) {
  void *parameters[] = {(void *)&words, &value};
  return CALL(more.cuLaunchKernel, (kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, NULL));
}

/* A driver may have no compiler for PTX, and the double runs none. */
static bool kernels_run(void) {
  void *module;
  if (!is_cuda || CALL(more.cuModuleLoadData, (&module, spin_image)) != 0) return false;
  MUST(more.cuModuleGetFunction, (&kernel, module, "spin"));
  words[0] = ++holds_begun;
  driver_must(&more.cuLaunchKernel, launch(NULL, holds_begun));
  MUST(api.stream_synchronize, (NULL));
  return words[1] == holds_begun;
}

bool busy_works(busy_kind_t kind) {
  make_words();
  if (kind == BY_KERNEL) return kernels_run();
  if (close_gate(NULL, holds_begun) != 0) return false;
  MUST(api.stream_synchronize, (NULL));
  return true;
}

static void *watch(void *unused) {
  int result;
  do {
    result = sem_timedwait(&watchdog.ended, &watchdog.deadline);
  } while (result != 0 && errno == EINTR);
  watchdog.ran_out = result != 0;
  words[0] = holds_begun;
  return unused;
}

void busy_begin(void *stream, busy_kind_t kind, double patience_ms) {
  make_words();
  holds_begun++;
  watchdog.ran_out = false;
  if (kind == BY_GATE) {
    const void *call = is_cuda ? (void *)&api.cuStreamWaitValue32_v2 : &api.hipStreamWaitValue32;
    driver_must(call, close_gate(stream, holds_begun));
  } else {
    driver_must(&more.cuLaunchKernel, launch(stream, holds_begun));
    for (double start = now_ns(); words[1] != holds_begun;) {
      if (now_ns() - start > AMPLE_MS * 1e6) conclude("failed", "the kernel did not start");
    }
  }
  clock_gettime(CLOCK_REALTIME, &watchdog.deadline);
  long long nanoseconds = watchdog.deadline.tv_nsec + (long long)(patience_ms * 1e6);
  watchdog.deadline.tv_sec += nanoseconds / 1000000000;
  watchdog.deadline.tv_nsec = nanoseconds % 1000000000;
  if (sem_init(&watchdog.ended, 0, 0) || pthread_create(&watchdog.thread, NULL, watch, NULL)) {
    conclude("failed", "no thread could be started");
  }
}

bool busy_ran_out(void) { return watchdog.ran_out; }

bool busy_end(void) {
  sem_post(&watchdog.ended);
  pthread_join(watchdog.thread, NULL);
  sem_destroy(&watchdog.ended);
  return watchdog.ran_out;
}

void busy_end_unawaited(void) {
  if (busy_end()) conclude("failed", "a call waited for the held stream, so nothing was shown");
}
