/* Keeping a stream busy for as long as a probe likes. One stream is held at a time. */
#ifndef POND_TESTS_PROBE_BUSY_H
#define POND_TESTS_PROBE_BUSY_H

#include <stdbool.h>

typedef enum {
  BY_GATE,   /* the stream waits on a word, as behind a gate of millpond's */
  BY_KERNEL, /* a kernel spins on that word */
  BUSY_KINDS,
} busy_kind_t;

/* Whether streams can be held that way here. It may wait for the device. */
bool busy_works(busy_kind_t kind);

/* Holds the stream until busy_end(). Another thread lets it go after `patience_ms`, so a call that
 * waits for it does return. */
void busy_begin(void *stream, busy_kind_t kind, double patience_ms);
bool busy_ran_out(void);
/* Lets the stream go, and returns whether the patience had run out before. */
bool busy_end(void);
/* The same, where the probe has failed if it had. */
void busy_end_unawaited(void);

/* For a hold that is only meant to end by busy_end(). */
#define AMPLE_MS 3000

/* The PTX of the kernel `spin`, which takes the address of two words. It sets the second to the
 * value that follows, and runs until the first has reached it. */
extern const char spin_image[];

#endif
