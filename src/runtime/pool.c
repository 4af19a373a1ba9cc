/* A process's first pool may start a recording, so this one call of pool.h is above the recorder.
 */
#include "base/status.h"
#include "pool/access.h"
#include "record/recorder.h"

pond_status_t pond_pool_create(pond_device_t *device, const pond_pool_options_t *options,
                               pond_pool_t **out_pool) {
  POND_REQUIRE_OUT(out_pool);
  POND_REQUIRE(device);
  pond_record_from_environment();
  return pond_pool_new(device, options, out_pool);
}
