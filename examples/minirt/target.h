/* What minirt has to know about a platform: how its kernels are written, compiled and launched. */
#ifndef MINIRT_TARGET_H
#define MINIRT_TARGET_H

#include <millpond/resources.h>
#include <millpond/stream.h>
#include <stdio.h>

enum { CALL_WORDS = 8, CALL_MAX_REACHABLE = 32, CALL_THREADS = 64 };

typedef struct {
  uint64_t words[CALL_WORDS]; /* the kernel's one argument */
  /* All the memory that the words lead to, through index tables too. OpenCL has to be told. */
  void *reachable[CALL_MAX_REACHABLE];
  size_t reachable_count;
} call_t;

typedef struct {
  const char *source;
  pond_device_t *device;
  pond_stream_t *stream; /* any that was created on the device */
} build_t;

/* A source is its target's prelude, followed by C that defines `KERNEL void entry(arguments_t a)`.
 * The prelude also defines `word_t`; DEVICE and GLOBAL, to put before a helper and before what a
 * pointer points to; and THREAD, which counts up to THREADS. */
typedef struct {
  const char *prelude;
  pond_creator_t compile; /* takes a build_t, and leaves no files behind */
  /* Queues a call. The program must stay loaded until it has run. */
  void (*launch)(void *program, pond_stream_t *stream, const call_t *call);
} target_t;

extern const target_t host_target, opencl_target, cuda_target, hip_target;

/* NULL for a platform that runs no kernels. */
const target_t *target_of(pond_device_t *device);

#define TARGET_ARGUMENTS "typedef struct { word_t words[8]; } arguments_t;\n"

/* The cache hands this sentence to every thread that asked for the program. */
#define FAIL(creation, ...) \
  (snprintf((creation)->message, sizeof(creation)->message, __VA_ARGS__), POND_UNAVAILABLE)

/* Sets the function pointer at `out_function` from a library, or ends the process. */
void target_bind(void *library, const char *name, void *out_function);

#endif
