/* The calls of pool.h, and default pools. */
#include "core.h"

/* Releasing a default pool leaves it alone, so its capsule is like any other. */
FUNCTION(pool_default) {
  pond_device_t *device;
  pond_pool_t *pool;
  if (!PyArg_ParseTuple(args, "O&", to_device, &device)) return NULL;
  return CALL(pond_default_pool(device, &pool)) ? from_pool(pool) : NULL;
}

FUNCTION(pool_create) {
  pond_device_t *device;
  pond_pool_t *pool;
  pond_pool_options_t options = {.struct_size = sizeof options};
  if (!PyArg_ParseTuple(args, "O&O&", to_device, &device, to_uint64, &options.limit_bytes))
    return NULL;
  return CALL(pond_pool_create(device, &options, &pool)) ? from_pool(pool) : NULL;
}

FUNCTION(pool_trim) {
  pond_pool_t *pool;
  uint64_t keep_bytes;
  if (!PyArg_ParseTuple(args, "O&O&", to_pool, &pool, to_uint64, &keep_bytes)) return NULL;
  return CALL(pond_pool_trim(pool, keep_bytes)) ? Py_NewRef(Py_None) : NULL;
}

FUNCTION(pool_set_limit) {
  pond_pool_t *pool;
  uint64_t limit_bytes;
  if (!PyArg_ParseTuple(args, "O&O&", to_pool, &pool, to_uint64, &limit_bytes)) return NULL;
  return CALL(pond_pool_set_limit(pool, limit_bytes)) ? Py_NewRef(Py_None) : NULL;
}

/* In the order of the fields of millpond.Stats. */
FUNCTION(pool_stats) {
  pond_pool_t *pool;
  pond_pool_stats_t s = {.struct_size = sizeof s};
  if (!PyArg_ParseTuple(args, "O&", to_pool, &pool)) return NULL;
  if (!CALL(pond_pool_get_stats(pool, &s))) return NULL;
  return Py_BuildValue("KKKKKKKKKKKKK", s.live_bytes, s.peak_live_bytes, s.committed_bytes,
                       s.peak_committed_bytes, s.limit_bytes, s.reserved_bytes, s.bookkeeping_bytes,
                       s.live_blocks, s.allocations, s.failures, s.moved_bytes, s.stream_waits,
                       s.thread_waits);
}

PyMethodDef pool_functions[] = {
    ENTRY(pool_default),   ENTRY(pool_create), ENTRY(pool_trim),
    ENTRY(pool_set_limit), ENTRY(pool_stats),  {0},
};
