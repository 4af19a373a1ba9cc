/* Python's pickles of protocols 2 to 5, read as plain data. An instruction that would import or
 * call anything is a fault, so nothing in a file ever runs. */
#ifndef MILLPOND_CLI_PICKLE_H
#define MILLPOND_CLI_PICKLE_H

#include "document.h"

enum { PICKLE_FIRST_BYTE = 0x80 };

bool pickle_read(document_t *document);

#endif
