#include "base/fork_lock.h"

static pond_mutex_t list_lock = POND_MUTEX(POND_RANK_FORK_LIST);
static pond_fork_lock_t *list;

void pond_fork_lock_add(pond_fork_lock_t *lock, pond_mutex_t *mutex,
                        void (*resume_child)(pond_fork_lock_t *lock)) {
  pond_mutex_init(mutex, POND_RANK_RUNTIME);
  pond_lock(&list_lock);
  *lock = (pond_fork_lock_t){mutex, resume_child, list, &list};
  if (list) list->link = &lock->next;
  list = lock;
  pond_unlock(&list_lock);
}

void pond_fork_lock_remove(pond_fork_lock_t *lock) {
  pond_lock(&list_lock);
  *lock->link = lock->next;
  if (lock->next) lock->next->link = lock->link;
  pond_unlock(&list_lock);
}

static void lock_for_fork(void) {
  pond_lock(&list_lock);
  for (pond_fork_lock_t *lock = list; lock; lock = lock->next) pond_lock(lock->mutex);
}

static void unlock_after_fork(void) {
  for (pond_fork_lock_t *lock = list; lock; lock = lock->next) pond_unlock(lock->mutex);
  pond_unlock(&list_lock);
}

static void resume_child(void) {
  for (pond_fork_lock_t *lock = list; lock; lock = lock->next) {
    if (lock->resume_child) lock->resume_child(lock);
  }
  unlock_after_fork();
}

POND_AT_FORK(POND_RANK_FORK_LIST, lock_for_fork, unlock_after_fork, resume_child)

void pond_stripes_each(pond_stripes_t *stripes, void (*action)(pond_mutex_t *mutex)) {
  for (size_t i = 0; i < POND_STRIPES; i++) action(&stripes->at[i].mutex);
}
