/* The set of the process's addresses that belong to pools.
 *
 * No call takes a lock or uses a heap, so all are safe beneath malloc(), in a forked child, and
 * beside one another. */
#ifndef POND_BASE_ADDRESS_MAP_H
#define POND_BASE_ADDRESS_MAP_H

#include <stdbool.h>
#include <stdint.h>

/* Enters a range of whole pages, none of which is in the map. Returns false, with the cause in
 * errno and nothing entered, if there is no memory. */
bool pond_address_map_add(uint64_t start, uint64_t size);

/* Makes two ranges of one, at a multiple of 2 MiB. Returns false if there is no memory. */
bool pond_address_map_split(uint64_t address);

/* Removes a range, or several that adjoin at multiples of 2 MiB. It cannot fail. */
void pond_address_map_remove(uint64_t start, uint64_t size);

/* At most four loads. The answer is exact unless the address is being entered or removed. */
bool pond_address_map_contains(uint64_t address);

#endif
