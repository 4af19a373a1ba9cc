/* The compile cache: programs by key, each compiled once.
 *
 * A cache keeps the entries that were used most recently, within its limits. Evicting an entry that
 * is in use does not end it: it can still be found, and that puts it back. Its program is destroyed
 * once it is both evicted and unused, on the thread that made it so. No function of the program is
 * ever called with a lock held, so compilers and destructors may use the cache.
 */
#ifndef MILLPOND_CACHE_H
#define MILLPOND_CACHE_H

#include <millpond/resources.h>

typedef struct pond_cache_t pond_cache_t;
typedef struct pond_cache_entry_t pond_cache_entry_t;

/* A cache is the resource with this container and type, and its own name. Delete that to make the
 * manager forget it. */
#define POND_CACHE_CONTAINER "millpond"
#define POND_CACHE_TYPE "pond_cache_t"

typedef struct pond_cache_options_t {
  size_t struct_size;
  uint64_t max_entries; /* default: 1024 */
  /* The most that the `bytes` of the entries may add up to. An entry that is larger by itself lasts
   * only while it is in use, and evicts nothing. Default: no limit. */
  uint64_t max_bytes;
} pond_cache_options_t;

/* Finds the manager's cache called `name`, or creates it. Options that give no limit accept
 * whatever limits the cache has.
 *
 * Ownership: match each success with one pond_cache_release(). The manager holds the cache too.
 * Errors: POND_FAILED_PRECONDITION if the cache has other limits, naming both; or if its resource
 *   was made by other means than this call.
 */
POND_API pond_status_t pond_cache_open(pond_resource_manager_t *manager, const char *name,
                                       const pond_cache_options_t *options,
                                       pond_cache_t **out_cache);

/* The last release, the manager's included, evicts every entry. Those that are held stay valid. */
POND_API void pond_cache_release(pond_cache_t *cache);

/* Finds the entry for the `key_size` bytes at `key` or, if there is none, runs `compile` on this
 * thread and keeps the value that it makes as the entry's program. A hit uses no heap.
 *
 * Ownership: give `*out_entry` back with pond_cache_entry_release(). The key is copied.
 * Blocking: while another thread compiles the same key. Other keys proceed.
 * Errors: nothing is kept, so the next call compiles again.
 *   the compiler's status     with its message, in every thread that waited for it
 *   POND_FAILED_PRECONDITION  the wait would never end: a compiler asked for its own key, or for
 *                             one whose compiler is waiting for it
 */
POND_API pond_status_t pond_cache_lookup_or_compile(pond_cache_t *cache, const void *key,
                                                    size_t key_size, pond_creator_t compile,
                                                    void *arg, pond_cache_entry_t **out_entry);

/* Lends the program for as long as the caller holds `entry`. NULL gives NULL. */
POND_API void *pond_cache_entry_program(const pond_cache_entry_t *entry);

/* A number that is not 0, and that no other entry in the process ever has. NULL gives 0. */
POND_API uint64_t pond_cache_entry_id(const pond_cache_entry_t *entry);

POND_API void pond_cache_entry_release(pond_cache_entry_t *entry);

/* Finds an entry by its id, which counts as a use of it.
 *
 * Ownership: give `*out_entry` back with pond_cache_entry_release().
 * Errors: POND_NOT_FOUND if the entry has been destroyed, or was never in this cache.
 */
POND_API pond_status_t pond_cache_lookup_id(pond_cache_t *cache, uint64_t id,
                                            pond_cache_entry_t **out_entry);

/* Hold an entry by its id alone, as for the client of a service, and let it go. These holds are
 * counted apart from those by pointer, so a wrong id cannot end a program that someone is running.
 * Any that are left end with the cache.
 *
 * Errors:
 *   POND_NOT_FOUND            as for pond_cache_lookup_id()
 *   POND_FAILED_PRECONDITION  the id is released more often than it was retained
 */
POND_API pond_status_t pond_cache_retain_id(pond_cache_t *cache, uint64_t id);
POND_API pond_status_t pond_cache_release_id(pond_cache_t *cache, uint64_t id);

typedef struct pond_cache_stats_t {
  size_t struct_size;
  uint64_t max_entries, max_bytes; /* `max_bytes` is 0 if there is no limit */
  uint64_t entries, bytes;         /* what the limits cap */
  uint64_t evicted_in_use;         /* further entries, which only their holders keep alive */
  /* Totals since the cache was created. */
  uint64_t hits;         /* calls that found a compiled entry by its key */
  uint64_t waits;        /* calls that found its compiler running */
  uint64_t compilations; /* calls that ran a compiler */
  uint64_t failures;     /* compilations that failed */
  uint64_t evictions;    /* entries that made room for others */
} pond_cache_stats_t;

/* Fills in the first `stats->struct_size` bytes of `stats`, as of one instant. */
POND_API pond_status_t pond_cache_get_stats(pond_cache_t *cache, pond_cache_stats_t *stats);

#endif
