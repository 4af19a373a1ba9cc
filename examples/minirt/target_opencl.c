/* Kernels that clBuildProgram() compiles. Millpond's streams are the command queues. */
#include <dlfcn.h>
#include <pthread.h>

#include "must.h"
#include "target.h"

enum { QUEUE_CONTEXT = 0x1090, QUEUE_DEVICE = 0x1091, BUILD_LOG = 0x1183, SVM_POINTERS = 0x11B6 };

static struct {
  int (*queue_info)(void *, unsigned, size_t, void *, size_t *);
  void *(*create_program)(void *, unsigned, const char **, const size_t *, int *);
  int (*build)(void *, unsigned, void *const *, const char *, void *, void *);
  int (*build_info)(void *, void *, unsigned, size_t, void *, size_t *);
  void *(*create_kernel)(void *, const char *, int *);
  int (*set_argument)(void *, unsigned, size_t, const void *);
  int (*set_info)(void *, unsigned, size_t, const void *);
  int (*enqueue)(void *, void *, unsigned, const size_t *, const size_t *, const size_t *, unsigned,
                 void *const *, void **);
  int (*release_program)(void *);
  int (*release_kernel)(void *);
} cl;

static void bind_all(void) {
  void *library = dlopen("libOpenCL.so.1", RTLD_NOW);
  target_bind(library, "clGetCommandQueueInfo", &cl.queue_info);
  target_bind(library, "clCreateProgramWithSource", &cl.create_program);
  target_bind(library, "clBuildProgram", &cl.build);
  target_bind(library, "clGetProgramBuildInfo", &cl.build_info);
  target_bind(library, "clCreateKernel", &cl.create_kernel);
  target_bind(library, "clSetKernelArg", &cl.set_argument);
  target_bind(library, "clSetKernelExecInfo", &cl.set_info);
  target_bind(library, "clEnqueueNDRangeKernel", &cl.enqueue);
  target_bind(library, "clReleaseProgram", &cl.release_program);
  target_bind(library, "clReleaseKernel", &cl.release_kernel);
}

static void release(void *kernel) { cl.release_kernel(kernel); }

static pond_status_t compile(void *arg, pond_creation_t *creation) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, bind_all);
  build_t *build = arg;
  void *queue = pond_stream_native(build->stream), *context, *device;
  int error = cl.queue_info(queue, QUEUE_CONTEXT, sizeof context, &context, NULL);
  if (!error) error = cl.queue_info(queue, QUEUE_DEVICE, sizeof device, &device, NULL);
  void *program = error ? NULL : cl.create_program(context, 1, &build->source, NULL, &error);
  if (error) return FAIL(creation, "OpenCL did not take a kernel's source (error %d).", error);

  error = cl.build(program, 1, &device, "", NULL, NULL);
  if (error) {
    char log[4096] = "";
    cl.build_info(program, device, BUILD_LOG, sizeof log, log, NULL);
    fputs(log, stderr);
  } else {
    creation->value = cl.create_kernel(program, "entry", &error);
    creation->destroy = release;
  }
  cl.release_program(program); /* its kernel keeps it */
  return error ? FAIL(creation, "OpenCL failed to build a kernel (error %d).", error) : POND_OK;
}

/* A kernel object holds its arguments, so threads take turns. */
static void launch(void *kernel, pond_stream_t *stream, const call_t *call) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  const size_t threads = CALL_THREADS;
  pthread_mutex_lock(&lock);
  if (cl.set_argument(kernel, 0, sizeof call->words, call->words) ||
      cl.set_info(kernel, SVM_POINTERS, call->reachable_count * sizeof(void *), call->reachable) ||
      cl.enqueue(pond_stream_native(stream), kernel, 1, NULL, &threads, NULL, 0, NULL, NULL)) {
    die("OpenCL did not take a kernel's launch.");
  }
  pthread_mutex_unlock(&lock);
}

const target_t opencl_target = {
    "#pragma OPENCL FP_CONTRACT OFF\n"
    "#define KERNEL __kernel\n#define DEVICE static\n#define GLOBAL __global\n"
    "#define THREAD get_global_id(0)\n#define THREADS get_global_size(0)\n"
    "typedef ulong word_t;\n" TARGET_ARGUMENTS,
    compile, launch};
