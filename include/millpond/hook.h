/* Hooks: a pool in place of a GPU library's own allocator, with that allocator's rules of ordering.
 *
 * Such libraries do not say which streams use a block. Their programs count on two things instead:
 * a freed block serves again only on the stream that allocated it, and memory leaves that stream
 * only by cudaFree(), which waits for the whole device. So under a hook, freed memory passes to
 * another stream or library, moves, or goes back to the driver only after all the work that was
 * queued on the device, and on its peers, before the free. A pool waits for that when it runs short
 * or is trimmed; until then it grows.
 *
 * Streams are native handles here, and NULL is the default stream. Each must exist during the call
 * that is given it, and may be capturing a graph, declared or not.
 */
#ifndef MILLPOND_HOOK_H
#define MILLPOND_HOOK_H

#include <millpond/graph.h>
#include <millpond/pool.h>

typedef struct pond_hook_t pond_hook_t;

/* As a stream: any at all. A block that is allocated for it can be used on every stream at once. */
#define POND_HOOK_ANY_STREAM ((void *)-1)

/* Creates one library's way into a pool. `library` is from pond_tag_create_library(), or 0.
 * Errors: POND_UNAVAILABLE on the host and on OpenCL. */
POND_API pond_status_t pond_hook_create(pond_pool_t *pool, pond_tag_t library,
                                        pond_hook_t **out_hook);

/* Blocks that are still live can be freed with pond_pool_free(). */
POND_API void pond_hook_release(pond_hook_t *hook);

/* The stream outlives the hook, which saves asking the driver which stream the handle stands for.
 */
#define POND_HOOK_LONG_LIVED UINT32_C(1)
/* Unless the stream is capturing, allocate as for POND_HOOK_ANY_STREAM. */
#define POND_HOOK_FOR_ANY_STREAM UINT32_C(2)

/* Allocates for `stream`. If that is capturing, the memory is held until the graph is gone, and
 * meanwhile serves only that capture. Pinned memory is for the CPU, whatever the
 * stream, and serves the same hook again as soon as its recorded uses have ended.
 *
 * Blocking: when the pool runs short, for the whole device. During a capture, or if a gate stays
 *   closed for ten seconds, the result is POND_OUT_OF_MEMORY instead.
 * Errors: those of pond_pool_alloc().
 */
POND_API pond_status_t pond_hook_alloc(pond_hook_t *hook, size_t size, void *stream, uint32_t flags,
                                       void **out_ptr);

/* Frees one of the hook's blocks, which serves its own stream again once the work now queued on
 * each of `streams` has finished. Name the block's own stream among them if it is known to exist: a
 * later stream that gets its handle can then take its memory over.
 *
 * It never waits. What cannot be done now is done later, so the only error is POND_INVALID_ARGUMENT
 * for a pointer that is not the start of a live block of the hook's library.
 */
POND_API pond_status_t pond_hook_free(pond_hook_t *hook, void *ptr, size_t count,
                                      void *const *streams);

/* Keeps the block that contains `ptr` until the work now queued on `stream` has finished or, if
 * that is capturing, until the graph is gone. Errors: those of pond_pool_record_use(). */
POND_API pond_status_t pond_hook_record_use(pond_hook_t *hook, const void *ptr, void *stream);

/* As pond_graph_begin_capture(), for a library that shares memory among its graphs. The graph holds
 * none of the hook's earlier blocks. End it with pond_graph_release_after_all(). */
POND_API pond_status_t pond_hook_begin_capture(pond_hook_t *hook, pond_graph_t *graph, void *stream,
                                               uint32_t flags);

/* Caps the bytes of the hook's live blocks; 0 removes the cap. It may be below what is live. The
 * pool then holds more than that for this library only where a request would fail otherwise. */
POND_API pond_status_t pond_hook_set_limit(pond_hook_t *hook, uint64_t limit_bytes);

/* Call it where the library's own allocator would have waited for the device. It does so only if
 * much that was freed for POND_HOOK_ANY_STREAM has piled up, which can then serve again, and never
 * behind a closed gate or during a capture, that of the caller's `stream` included. */
POND_API pond_status_t pond_hook_may_wait(pond_hook_t *hook, void *stream);

/* As pond_pool_trim() to nothing, with a request's patience for gates. */
POND_API pond_status_t pond_hook_trim(pond_hook_t *hook);

#endif
