#include "record/queue.h"

#include "base/heap.h"

enum { MOST_SPARES = 64 };

pond_row_t *pond_rows_add(pond_rows_t *queue) {
  if (POND_UNLIKELY(!queue->last || queue->last->added == POND_CHUNK_ROWS)) {
    pond_row_chunk_t *chunk = queue->spares ? queue->spares : pond_heap_alloc(sizeof *chunk);
    if (!chunk) return NULL;
    queue->spare_count -= queue->spares != NULL;
    queue->spares = chunk->next;
    chunk->next = NULL;
    chunk->added = chunk->taken = 0;
    *(queue->last ? &queue->last->next : &queue->first) = chunk;
    queue->last = chunk;
  }
  queue->count++;
  return &queue->last->rows[queue->last->added++];
}

size_t pond_rows_peek(const pond_rows_t *queue, const pond_row_t **out_rows) {
  *out_rows = queue->first->rows + queue->first->taken;
  return queue->first->added - queue->first->taken;
}

void pond_rows_take(pond_rows_t *queue, size_t count) {
  pond_row_chunk_t *chunk = queue->first;
  queue->count -= count;
  chunk->taken += count;
  if (chunk->taken < POND_CHUNK_ROWS) return;
  queue->first = chunk->next;
  if (!queue->first) queue->last = NULL;
  if (queue->spare_count == MOST_SPARES) {
    pond_heap_free(chunk);
    return;
  }
  chunk->next = queue->spares;
  queue->spares = chunk;
  queue->spare_count++;
}

static void free_chunks(pond_row_chunk_t *chunk) {
  for (pond_row_chunk_t *next; chunk; chunk = next) {
    next = chunk->next;
    pond_heap_free(chunk);
  }
}

void pond_rows_clear(pond_rows_t *queue) {
  free_chunks(queue->first);
  free_chunks(queue->spares);
  *queue = (pond_rows_t){0};
}
