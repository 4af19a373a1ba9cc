/* The peaks that PyTorch's own statistics had, worked out from a snapshot. */
#ifndef MILLPOND_CLI_COUNTED_H
#define MILLPOND_CLI_COUNTED_H

#include "device_log.h"
#include "row.h"

/* `settings` are the snapshot's `allocator_settings`. Returns false if the heap is full. */
bool counted_find(const device_log_t *log, value_t settings, pytorch_peaks_t *out_peaks);

#endif
