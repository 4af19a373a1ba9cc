/* The state of the fake libcuda.so.1, which a test may read and set. Zero it to start afresh.
 *
 * The fake has one GPU and no memory. A stream's work stays pending until it is synchronised. While
 * a thread of the library's may be calling, change the state only through the functions below. */
#ifndef POND_TESTS_UNIT_FAKE_CUDA_H
#define POND_TESTS_UNIT_FAKE_CUDA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { FAKE_PAGES = 16, FAKE_SLOTS = 1024, FAKE_STREAMS = 32, FAKE_WAITS = 512 };
#define FAKE_PAGE_SIZE ((size_t)2 << 20)

typedef struct {
  uint64_t queued, finished;
  uint64_t waited_for; /* the id of the stream whose event it last waited for */
  bool foreign, capturing;
} fake_stream_t;

/* A piece of a stream's work that waits: for a word to reach `value`, or if there is no word, for
 * the stream `other` to finish that many pieces. */
typedef struct {
  uint64_t stream, place;
  const _Atomic uint32_t *word;
  uint64_t other, value;
} fake_wait_t;

typedef struct {
  uint64_t page; /* 0 if unmapped */
  bool accessible;
} fake_slot_t;

typedef struct {
  const char *failing_call; /* fails, with `failure`, for as long as it is named here */
  int failure;
  bool no_virtual_memory;

  const char *breach; /* the first rule that was broken */
  int calls, context_references, context_depth, events, pages, reservations, pinned_blocks;
  uint64_t last_to, last_from, last_size; /* of a copy; for a fill, `last_from` is its value */

  const void *next_copied; /* if set, the bytes that the next copy delivers to the host */
  int page_references[FAKE_PAGES + 1]; /* by handle: the handle itself, and each mapping */
  fake_slot_t slots[FAKE_SLOTS];       /* a page of addresses each */
  size_t reserved_slots;
  fake_stream_t streams[FAKE_STREAMS]; /* by id; 1 is the legacy stream and 2 the per-thread one */
  uint64_t handles[FAKE_STREAMS];      /* from 3 on, the id that each stands for, or 0 */
  uint64_t created_streams;
  fake_wait_t waits[FAKE_WAITS];
  size_t wait_count;
} fake_cuda_t;

extern fake_cuda_t fake_cuda;

/* Sets `failing_call` and `failure`. */
void fake_fail(const char *call, int result);

/* Lets a stream run, with those that it waits for, as a GPU would unasked. Returns whether it got
 * to the end, and not only to a word that has yet to change. */
bool fake_stream_run(void *handle);

/* Streams of the program's own; a new one gets the lowest unused handle. */
void *fake_stream_create(void);
void fake_stream_destroy(void *handle);
uint64_t fake_stream_id(void *handle);

/* Whether a kernel could touch all of a range. */
bool fake_is_accessible(uint64_t address, size_t size);

#endif
