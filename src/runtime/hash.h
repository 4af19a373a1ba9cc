/* Hashing strings of bytes, for keys that the program chooses. */
#ifndef POND_RUNTIME_HASH_H
#define POND_RUNTIME_HASH_H

#include <string.h>

#include "base/map.h"

/* `seed` may be the hash of an earlier part of the key. Takes one multiplication for each word. */
static inline uint64_t pond_hash_bytes(uint64_t seed, const void *bytes, size_t size) {
  const unsigned char *at = bytes;
  uint64_t hash = seed + size * UINT64_C(0xbf58476d1ce4e5b9), word;
  for (; size >= sizeof word; at += sizeof word, size -= sizeof word) {
    memcpy(&word, at, sizeof word);
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    hash ^= hash >> 29;
  }
  for (word = 0; size; size--) word = word << 8 | *at++;
  return pond_hash_number(hash ^ word);
}

#endif
