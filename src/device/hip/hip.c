#include "base/status.h"
#include "device/device.h"

pond_status_t pond_hip_open(unsigned ordinal, pond_device_t **out_device) {
  (void)ordinal, (void)out_device;
  return POND_FAIL(POND_UNAVAILABLE, "This version has no hip back end.");
}
