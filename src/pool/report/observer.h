/* The one observer that hears what every pool does. The recorder is it. */
#ifndef POND_POOL_REPORT_OBSERVER_H
#define POND_POOL_REPORT_OBSERVER_H

#include <millpond/tag.h>
#include <stdint.h>

typedef enum { POND_OP_ALLOC, POND_OP_FREE, POND_OP_USE, POND_OP_FAIL } pond_op_t;

typedef struct {
  pond_op_t op;
  pond_tag_t pool;         /* its name, which no other pool has for this observer */
  uint64_t address, bytes; /* the address is 0 for a request that failed */
  uint64_t stream;         /* 0 for the default one */
  pond_tag_t tag, library, origin;
} pond_observation_t;

typedef struct {
  /* Called under the pool's lock, and so in the order that things happen. It may only queue the
   * observation: it may not wait, nor call a pool or the program. */
  void (*on_op)(const pond_observation_t *observation);
  /* These two are called with no lock held, and may be NULL. */
  pond_tag_t (*origin)(void); /* says where in the program a request comes from */
  void (*keep_pace)(void);    /* waits while the observer is far behind */
} pond_observer_t;

/* Starts or, with NULL, ends the observing of all pools. Each begins by telling of its live blocks,
 * and in a forked child does so again. Call it with no pool's lock held. */
void pond_observe(const pond_observer_t *observer);

#endif
