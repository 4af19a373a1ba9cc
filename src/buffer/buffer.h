/* A buffer, as the rest of this folder and the tracker see it. */
#ifndef POND_BUFFER_BUFFER_H
#define POND_BUFFER_BUFFER_H

#include <millpond/launch.h>

#include "base/fork_lock.h"
#include "buffer/shape.h"
#include "device/device.h"

/* What giving the memory back takes. Donation moves it to the output. */
typedef struct {
  pond_pool_t *pool; /* set only with an address */
  void (*deleter)(void *address, void *arg);
  void *deleter_arg;
  uint64_t *staged_table; /* the host's copy of a tuple's table, which a stream reads */
} pond_tenure_t;

struct pond_buffer_t {
  pond_count_t references;
  atomic_bool donated; /* set under the lock */

  /* Fixed once anyone else can see the buffer. */
  pond_device_t *device;
  pond_shape_t *shape;
  void *address;
  pond_ownership_t ownership;
  bool read_only;
  bool foreign;          /* another runtime may still use the memory */
  pond_buffer_t *parent; /* of a view; it may be a view too */

  /* A block from a pool may still be in use by work that only its stream is ordered after, up to
   * this point. A writer on another stream waits for that. The timeline is retained, or NULL. */
  pond_point_t allocation;

  /* Under the buffer's lock. */
  pond_access_t exclusive; /* POND_WRITE or POND_DONATE while an open launch does that, else 0 */
  size_t readers;          /* open launches that read it */
  size_t sharers;          /* places in tuples, views and DLPack exports */
  /* NULL while undefined. A tuple's is that of its table, and a view's is its parent's. */
  pond_event_t *definition;
  pond_event_t *written; /* the part of it that readers wait for; the rest only carries errors */
  pond_event_set_t uses; /* all that the memory must outlast: the definition too */
  pond_tenure_t tenure;
  void (*on_delete)(void *arg);
  void *on_delete_arg;

  union {
    pond_listener_t dying;
    pond_cleanup_t
        retry; /* once it is dead, while its pool lacks the heap to take the block back */
  };
  pond_buffer_t *elements[]; /* of a tuple */
};

/* Buffers share their locks, so never lock one while another is locked. */
extern pond_stripes_t pond_buffer_locks;

static inline void pond_buffer_lock(const pond_buffer_t *buffer) {
  pond_lock(&pond_buffer_locks.at[pond_stripe_of(buffer)].mutex);
}

static inline void pond_buffer_unlock(const pond_buffer_t *buffer) {
  pond_unlock(&pond_buffer_locks.at[pond_stripe_of(buffer)].mutex);
}

static inline size_t pond_buffer_element_count(const pond_buffer_t *buffer) {
  return pond_shape_is_tuple(buffer->shape) ? buffer->shape->info.element_count : 0;
}

/* Returns an undefined buffer that borrows `address`, with no elements yet, or NULL. */
pond_buffer_t *pond_buffer_new(pond_device_t *device, pond_shape_t *shape, void *address);

/* Reads the program's pond_memory_t, and checks that it can hold `shape`. */
pond_status_t pond_memory_read(pond_memory_t *ours, const pond_memory_t *theirs,
                               const pond_shape_t *shape);

/* Checks that memory which names a pool is a block of that pool. */
pond_status_t pond_memory_check_block(const pond_memory_t *memory);

/* Wrapping in two steps. The first makes a buffer that only borrows, and so can be released with
 * no effect. The second cannot fail, and makes it adopt the memory if that says how to free it. */
pond_status_t pond_buffer_borrow(const pond_memory_t *memory, pond_shape_t *shape,
                                 pond_buffer_t **out_buffer);
void pond_buffer_adopt(pond_buffer_t *buffer, const pond_memory_t *memory);

/* Returns the error that a donated buffer gives, or POND_OK. */
pond_status_t pond_buffer_check(const pond_buffer_t *buffer);

/* Take and drop a reference that shares the memory, and so stands in the way of donating it. */
pond_status_t pond_buffer_share(pond_buffer_t *buffer);
void pond_buffer_unshare(pond_buffer_t *buffer);

/* Adds a use to this buffer alone, whose lock the caller holds. With no memory to note it, it drops
 * the lock and waits for the event instead. */
void pond_buffer_note_use(pond_buffer_t *buffer, pond_event_t *event);

/* Caller holds the lock, or the only reference. */
void pond_buffer_set_definition(pond_buffer_t *buffer, pond_event_t *written,
                                pond_event_t *definition);

/* Defines a buffer that nobody else has seen yet, as the result of `use`. */
void pond_buffer_define_new(pond_buffer_t *buffer, pond_event_t *use, pond_event_t *definition);

/* Visits a buffer, then the parents of a view or the elements of a tuple, until a visit fails. */
pond_status_t pond_buffer_walk(pond_buffer_t *buffer,
                               pond_status_t (*visit)(pond_buffer_t *buffer, void *arg), void *arg);

/* pond_launch_begin() for copies, whose buffers may be on any device that `stream` can reach. */
pond_status_t pond_launch_begin_copy(pond_stream_t *stream, size_t count,
                                     pond_argument_t *arguments, pond_launch_t **out_launch);

#endif
