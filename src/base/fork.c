#include "base/fork.h"

unsigned pond_forks;

/* A list of entries for each rank, between those for POND_BEFORE_FORK and POND_IN_FORKED_CHILD. */
static pond_fork_entry_t *table[POND_RANK_COUNT + 1];

void pond_fork_table_add(pond_rank_t rank, pond_fork_entry_t *entry) {
  entry->next = table[rank];
  table[rank] = entry;
}

static void prepare(void) {
  for (pond_rank_t rank = POND_RANK_NONE; rank <= POND_RANK_COUNT; rank++) {
    pond_thread()->fork_rank = rank;
    for (const pond_fork_entry_t *entry = table[rank]; entry; entry = entry->next) {
      if (entry->mutex) pond_lock(entry->mutex);
      if (entry->prepare) entry->prepare();
    }
  }
}

static void resume(bool is_child) {
  for (pond_rank_t rank = POND_RANK_COUNT; rank > POND_RANK_NONE; rank--) {
    pond_thread()->fork_rank = rank;
    for (const pond_fork_entry_t *entry = table[rank]; entry; entry = entry->next) {
      void (*handler)(void) = is_child ? entry->in_child : entry->in_parent;
      if (handler) handler();
      if (entry->mutex) pond_unlock(entry->mutex);
    }
  }
  pond_thread()->fork_rank = POND_RANK_NONE;
}

static void resume_parent(void) { resume(false); }

static void resume_child(void) {
  pond_forks++;
  pond_thread_states_after_fork_child();
  resume(true);
}

POND_AT_LOAD static void register_handler(void) {
  pthread_atfork(prepare, resume_parent, resume_child);
}
