/* Launches, as copies use them. */
#ifndef POND_BUFFER_LAUNCH_H
#define POND_BUFFER_LAUNCH_H

#include <millpond/launch.h>

/* pond_launch_begin() for copies, whose buffers may be on any device that `stream` can reach. */
pond_status_t pond_launch_begin_copy(pond_stream_t *stream, size_t count,
                                     pond_argument_t *arguments, pond_launch_t **out_launch);

#endif
