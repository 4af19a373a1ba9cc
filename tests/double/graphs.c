/* Graphs, and the user objects that they keep alive.
 *
 * A graph is a queue whose work never runs where it is, but counts as using its memory for as long
 * as it lives. Each reference to a user object is one piece of that work. */
#include <stdlib.h>
#include <string.h>

#include "queue.h"

typedef struct {
  void (*destroy)(void *);
  void *arg;
  unsigned references;
} object_t;

int object_create(void *out_object, void *arg, void (*destroy)(void *), unsigned references) {
  if (!destroy || references == 0) return E_VALUE;
  object_t *object = model_new(sizeof *object);
  *object = (object_t){destroy, arg, references};
  return DONE(memcpy(out_object, &object, sizeof(void *)));
}

int object_retain(void *object, unsigned count) {
  return DONE(((object_t *)object)->references += count);
}

int object_release(void *object, unsigned count) {
  object_t *its = object;
  if (count > its->references) return model_breach("the object has fewer references");
  its->references -= count;
  if (its->references > 0) return 0;
  model_call_host(its->destroy, its->arg);
  free(its);
  return 0;
}

int graph_retain(void *graph, void *object, unsigned count, bool moves) {
  for (unsigned i = 0; i < count; i++) queue_add(graph, (op_t){OP_OBJECT, .arg = object});
  return moves ? object_release(object, count) : 0;
}

int graph_clone(void *graph, void *out_graph) {
  stream_t *clone = queue_create(-1, false);
  for (const op_t *op = ((stream_t *)graph)->first; op; op = op->next) queue_add(clone, *op);
  return DONE(memcpy(out_graph, &clone, sizeof(void *)));
}

static int submit_some(int device, const stream_t *graph, void *handle, bool objects) {
  for (const op_t *op = graph->first; op; op = op->next) {
    if ((op->kind == OP_OBJECT) == objects) TRY(stream_submit(device, handle, *op));
  }
  return 0;
}

/* A launch keeps the objects until the rest of its work has run. */
int graph_launch(int device, void *graph, void *handle) {
  TRY(submit_some(device, graph, handle, false));
  return submit_some(device, graph, handle, true);
}

int graph_destroy(void *graph) {
  stream_t *work = graph;
  op_t *op = work->first;
  work->references = 1;
  queue_release(work);
  for (op_t *next; op; op = next) {
    next = op->next;
    if (op->kind == OP_OBJECT) object_release(op->arg, 1);
    free(op);
  }
  return 0;
}
