/* The calls that a program makes to a GPU's driver by itself, under one name for both vendors. It
 * needs no header of theirs, and serves the double and real drivers alike. */
#ifndef POND_TESTS_CONFORMANCE_VENDOR_H
#define POND_TESTS_CONFORMANCE_VENDOR_H

#include <stdbool.h>
#include <stddef.h>

enum { VENDOR_BLOCKING = 0, VENDOR_NON_BLOCKING = 1, VENDOR_GLOBAL_CAPTURE = 0 };
#define VENDOR_PER_THREAD ((void *)2)

extern struct vendor_t {
  bool is_cuda;
  int (*stream_create)(void **out_stream, unsigned flags);
  int (*stream_destroy)(void *stream);
  int (*stream_query)(void *stream);
  int (*stream_synchronize)(void *stream);
  int (*stream_wait)(void *stream, void *event, unsigned flags);
  int (*event_create)(void **out_event, unsigned flags);
  int (*event_record)(void *event, void *stream);
  int (*event_query)(void *event);
  int (*event_destroy)(void *event);
  int (*alloc)(void **out_ptr, size_t size);
  int (*free)(void *ptr);
  int (*fill)(void *to, unsigned char value, size_t size, void *stream);
  int (*begin_capture)(void *stream, int mode);
  int (*end_capture)(void *stream, void **out_graph);
  int (*instantiate)(void **out_executable, void *graph, unsigned long long flags);
  int (*graph_launch)(void *executable, void *stream);
  int (*graph_destroy)(void *graph);
  int (*executable_destroy)(void *executable);
  int (*module_load)(void **out_module, const void *image);
} vendor;

/* False unless the platform is "cuda" or "hip", and its driver loads. */
bool vendor_load(const char *platform);

/* Makes a device that millpond has open this thread's current one; -1 is none, where there can be.
 */
void vendor_select(int ordinal);
int vendor_selected(void);

/* Sets a pointer to any other function of the driver. */
void vendor_bind(void *out_function, const char *cuda_name, const char *hip_name);

#endif
