/* JSON, as Chrome traces have it.
 *
 * A JSON library will not do, because PyTorch's profiler writes names without escaping them. Real
 * traces have strings with control characters, stray backslashes and bare quotes, and words such as
 * `inf`. All but the quotes are read, and an event that they break is passed over. A trace can be
 * gigabytes long, so each event is handed over and forgotten. */
#ifndef MILLPOND_CLI_CHROME_H
#define MILLPOND_CLI_CHROME_H

#include "document.h"

/* Whether the file starts as JSON does, and not as a table's title might. */
bool chrome_is_json(lines_t *lines);

/* Gives each event, which is a dict with a "ph", to `take`, which returns false on a fault. All the
 * other values stay in the document. */
bool chrome_read(document_t *document, bool (*take)(void *arg, value_t event), void *arg);

#endif
