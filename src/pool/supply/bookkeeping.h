/* Giving back the memory of a pool's own records, once it has far fewer than it had. */
#ifndef POND_POOL_SUPPLY_BOOKKEEPING_H
#define POND_POOL_SUPPLY_BOOKKEEPING_H

#include "pool/supply/supply.h"

/* It may move any record, so the caller keeps a pointer to none. It may leave chores. */
void pond_bookkeeping_trim(pond_supply_t *supply);

#endif
