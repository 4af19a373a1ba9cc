/* PyTorch's memory snapshots, as rows.
 *
 * A block is freed at its `free_requested`, or where those were left out, at its `free_completed`.
 * The history may be capped, so blocks that it frees but never allocates come first, with those of
 * the final state that it never mentions. A step ends where the stack frames leave an optimizer. */
#ifndef MILLPOND_CLI_SNAPSHOT_H
#define MILLPOND_CLI_SNAPSHOT_H

#include "document.h"
#include "history.h"

bool snapshot_is(const document_t *document);
bool snapshot_read(const document_t *document, history_t *history);

#endif
