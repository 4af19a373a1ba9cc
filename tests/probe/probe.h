/* A probe asks a GPU's driver one thing, with no millpond in between. It has a process to itself,
 * which ends with the outcome, so it need give nothing back. */
#ifndef POND_TESTS_PROBE_PROBE_H
#define POND_TESTS_PROBE_PROBE_H

#include <stdbool.h>

enum { ON_CUDA = 1, ON_HIP = 2, ON_BOTH = ON_CUDA | ON_HIP };

typedef struct {
  const char *name;
  void (*run)(void);
  unsigned platforms;
} probe_t;

#define PROBE(name, platforms) \
  { #name, name, platforms }

/* An assumption holds if its probe returns. A question's probe ends by concluding "measured". */
extern const probe_t stream_probes[], gate_probes[], page_probes[], capture_probes[];
/* Each is a series of calls for the meter. */
extern const probe_t call_probes[];

/* Prints the outcome as a line of JSON, and ends the process. The outcome is one of "passed",
 * "refuted", "measured", "unavailable" and "failed". */
_Noreturn __attribute__((format(printf, 2, 3))) void conclude(const char *outcome,
                                                              const char *format, ...);

#define CLAIM(claim, otherwise) ((claim) ? (void)0 : conclude("refuted", otherwise))

#endif
