#include "unused.h"

UNUSED(cuCtxEnablePeerAccess)
UNUSED(cuDeviceCanAccessPeer)
UNUSED(cuMemAllocManaged)
UNUSED(cuMemExportToShareableHandle)
UNUSED(cuMemFreeHost)
UNUSED(cuMemHostAlloc)
UNUSED(cuMemImportFromShareableHandle)
UNUSED(cuMemcpyAsync)
UNUSED(cuMemsetD32Async)
UNUSED(cuMemsetD8Async)
UNUSED(cuStreamWriteValue32)
