/* The calls of device.h. */
#include "core.h"

FUNCTION(device_open) {
  const char *name;
  pond_device_t *device;
  if (!PyArg_ParseTuple(args, "s", &name)) return NULL;
  return CALL(pond_device_open(name, &device)) ? from_device(device) : NULL;
}

FUNCTION(device_info) {
  pond_device_t *device;
  pond_device_info_t info = {.struct_size = sizeof info};
  if (!PyArg_ParseTuple(args, "O&", to_device, &device)) return NULL;
  if (!succeeded(pond_device_get_info(device, &info))) return NULL;
  return Py_BuildValue("sssKK", info.name, info.description, info.platform, info.ordinal,
                       info.capacity_bytes);
}

PyMethodDef device_functions[] = {ENTRY(device_open), ENTRY(device_info), {0}};
