#include "plugin.h"

#include <millpond/millpond.h>

#include "pool/core/caching.h"

static bool use(pond_pool_t *pool, pond_stream_t *stream) {
  void *block;
  return pond_pool_set_idle_time(pool, 1) || pond_pool_alloc(pool, 64, stream, &block) ||
         pond_stream_fill(stream, block, 42, 64) || pond_pool_free(pool, block, stream) ||
         pond_stream_synchronize(stream);
}

static bool use_and_release(void) {
  pond_device_t *host;
  pond_pool_t *pool = NULL;
  pond_stream_t *stream = NULL;
  bool failed = pond_device_open("host", &host) || pond_pool_create(host, NULL, &pool) ||
                pond_stream_create(host, &stream) || use(pool, stream);
  pond_stream_release(stream);
  pond_pool_release(pool);
  pond_device_release(host);
  return failed;
}

static bool leave_work(void (*function)(void *), void *arg) {
  pond_device_t *host;
  pond_stream_t *stream = NULL;
  bool failed = pond_device_open("host", &host) || pond_stream_create(host, &stream) ||
                pond_stream_launch(stream, function, arg);
  pond_stream_release(stream);
  pond_device_release(host);
  return failed;
}

static bool leave_everything(const char *path) {
  pond_device_t *host;
  pond_pool_t *pool;
  pond_stream_t *stream;
  return pond_record_start(path, NULL) || pond_device_open("host", &host) ||
         pond_default_pool(host, &pool) || pond_stream_create(host, &stream) || use(pool, stream);
}

static void *churn(void *arg) {
  pond_pool_t *pool = arg;
  for (int i = 0; i < 2 * POND_CALLS_PER_NEW_CACHE; i++) {
    void *block;
    if (pond_pool_alloc(pool, 64, NULL, &block) || pond_pool_free(pool, block, NULL)) return pool;
  }
  return NULL;
}

static bool use_caches(void) {
  pond_device_t *host;
  pond_pool_t *pool;
  pthread_t other;
  if (pond_device_open("host", &host) || pond_pool_create(host, NULL, &pool) ||
      pthread_create(&other, NULL, churn, pool)) {
    return true;
  }
  void *ours = churn(pool), *theirs;
  pthread_join(other, &theirs);
  pond_pool_release(pool);
  pond_device_release(host);
  return ours || theirs;
}

static void *make_records(void *arg) {
  pond_shape_t *shapes[10000];
  size_t count = 0;
  while (count < 10000 && pond_shape_parse("f32[2]", &shapes[count]) == POND_OK) count++;
  for (size_t i = 0; i < count; i++) pond_shape_release(shapes[i]);
  return count == 10000 ? NULL : arg;
}

static bool make_many_records(void) {
  pthread_t other;
  void *theirs;
  return pthread_create(&other, NULL, make_records, &theirs) || pthread_join(other, &theirs) ||
         theirs || make_records(&other);
}

const plugin_t plugin = {use_and_release, leave_work, leave_everything, use_caches,
                         make_many_records};
