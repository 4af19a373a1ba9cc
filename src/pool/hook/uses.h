/* Telling the pool of a native stream's work on a live block. Call these with no lock held. */
#ifndef POND_POOL_HOOK_USES_H
#define POND_POOL_HOOK_USES_H

#include "pool/hook/state.h"

/* Each makes a use of the work now queued on a stream: one of the hook's device, or of another GPU.
 * False if no event can follow that work, as while the stream captures. */
bool pond_hook_follow(pond_hook_t *hook, void *ptr, void *native);
bool pond_hook_follow_other_gpu(pond_hook_t *hook, void *ptr, pond_device_t *gpu, void *native);

/* Has the graph that a stream of the hook's device is capturing hold the block until it is gone. */
pond_status_t pond_hook_hold_for_graph(pond_hook_t *hook, void *ptr, void *native);

/* An event behind the work now queued on a stream, or NULL if it is capturing. */
pond_event_t *pond_native_end_of_work(pond_device_t *device, void *native);

#endif
