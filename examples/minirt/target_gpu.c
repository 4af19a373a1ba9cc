/* Kernels that NVRTC or hipRTC compiles; their APIs differ only in names. $MINIRT_RTC names the
 * compiler's library, where the loader would not find it. */
#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

#include "must.h"
#include "target.h"

typedef struct {
  const char *driver[3], *compiler[4]; /* files to try, up to a NULL */
  const char *prefix, *rtc_prefix, *code, *launch, *no_contraction;
} vendor_t;

static const vendor_t nvidia = {
    {"libcuda.so.1"},
    {"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"},
    "cu",
    "nvrtc",
    "PTX",
    "LaunchKernel",
    "--fmad=false"};
static const vendor_t amd = {{"libamdhip64.so.7", "libamdhip64.so.6"},
                             {"libhiprtc.so.7", "libhiprtc.so.6"},
                             "hip",
                             "hiprtc",
                             "Code",
                             "ModuleLaunchKernel",
                             "-ffp-contract=off"};

typedef struct {
  const vendor_t *vendor;
  void *driver, *module, *function;
  int ordinal;
} program_t;

static void *open_first(const char *const *files) {
  void *library = NULL;
  while (*files && !library) library = dlopen(*files++, RTLD_NOW);
  return library;
}

/* Declares a pointer to a library's function, whose name is made from a format. */
#define BIND(pointer, parameters, library, ...)                 \
  int(*pointer) parameters; /* NOLINT(*-parentheses) */         \
  char pointer##_name[64];                                      \
  snprintf(pointer##_name, sizeof pointer##_name, __VA_ARGS__); \
  target_bind(library, pointer##_name, &(pointer))

/* Millpond keeps the primary context alive, and works in it whatever is current here. */
static void make_current(const program_t *program) {
  int error;
  if (program->vendor == &amd) {
    BIND(set, (int), program->driver, "hipSetDevice");
    error = set(program->ordinal);
  } else {
    BIND(retain, (void **, int), program->driver, "cuDevicePrimaryCtxRetain");
    BIND(set, (void *), program->driver, "cuCtxSetCurrent");
    BIND(release, (int), program->driver, "cuDevicePrimaryCtxRelease_v2");
    void *context;
    error = retain(&context, program->ordinal) || set(context) || release(program->ordinal);
  }
  if (error) die("The GPU could not be made current.");
}

static void show_log(const vendor_t *vendor, void *rtc, void *unit) {
  BIND(measure, (void *, size_t *), rtc, "%sGetProgramLogSize", vendor->rtc_prefix);
  BIND(fetch, (void *, char *), rtc, "%sGetProgramLog", vendor->rtc_prefix);
  size_t size = 0;
  measure(unit, &size);
  char *log = must_have(calloc(1, size + 1));
  if (!fetch(unit, log)) fputs(log, stderr);
  free(log);
}

/* Returns code for the driver to load, or NULL. */
static char *translate(const vendor_t *vendor, void *rtc, const char *source) {
  const char *prefix = vendor->rtc_prefix;
  BIND(create, (void **, const char *, const char *, int, void *, void *), rtc, "%sCreateProgram",
       prefix);
  BIND(compile, (void *, int, const char *const *), rtc, "%sCompileProgram", prefix);
  BIND(measure, (void *, size_t *), rtc, "%sGet%sSize", prefix, vendor->code);
  BIND(fetch, (void *, char *), rtc, "%sGet%s", prefix, vendor->code);
  BIND(destroy, (void **), rtc, "%sDestroyProgram", prefix);
  void *unit;
  size_t size;
  if (create(&unit, source, "kernel.cu", 0, NULL, NULL)) return NULL;
  bool compiled = !compile(unit, 1, &vendor->no_contraction) && !measure(unit, &size);
  char *code = compiled ? must_have(malloc(size)) : NULL;
  if (code && fetch(unit, code)) die("The GPU's compiler lost a kernel.");
  if (!code) show_log(vendor, rtc, unit);
  destroy(&unit);
  return code;
}

static void unload(void *value) {
  program_t *program = value;
  BIND(unload_module, (void *), program->driver, "%sModuleUnload", program->vendor->prefix);
  make_current(program);
  unload_module(program->module);
  free(program);
}

static pond_status_t compile(const vendor_t *vendor, const build_t *build,
                             pond_creation_t *creation) {
  const char *named[] = {getenv("MINIRT_RTC"), NULL};
  void *rtc = open_first(named[0] && *named[0] ? named : vendor->compiler);
  if (!rtc)
    return FAIL(creation, "Cannot load %s: %s. Name it in $MINIRT_RTC.", vendor->rtc_prefix,
                dlerror());
  char *code = translate(vendor, rtc, build->source);
  if (!code) return FAIL(creation, "%s failed on a kernel.", vendor->rtc_prefix);

  pond_device_info_t info = {.struct_size = sizeof info};
  must(pond_device_get_info(build->device, &info));
  program_t program = {vendor, open_first(vendor->driver), .ordinal = (int)info.ordinal};
  BIND(load, (void **, const void *), program.driver, "%sModuleLoadData", vendor->prefix);
  BIND(find, (void **, void *, const char *), program.driver, "%sModuleGetFunction",
       vendor->prefix);
  make_current(&program);
  int error = load(&program.module, code);
  free(code);
  if (!error) error = find(&program.function, program.module, "entry");
  if (error) return FAIL(creation, "The driver did not load a kernel (error %d).", error);
  creation->value = memcpy(must_have(malloc(sizeof program)), &program, sizeof program);
  creation->destroy = unload;
  return POND_OK;
}

static pond_status_t compile_for_cuda(void *build, pond_creation_t *creation) {
  return compile(&nvidia, build, creation);
}

static pond_status_t compile_for_hip(void *build, pond_creation_t *creation) {
  return compile(&amd, build, creation);
}

static void launch(void *value, pond_stream_t *stream, const call_t *call) {
  const program_t *program = value;
  BIND(start,
       (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
        const void **, void **),
       program->driver, "%s%s", program->vendor->prefix, program->vendor->launch);
  make_current(program);
  const void *parameters[] = {call->words};
  if (start(program->function, 1, 1, 1, CALL_THREADS, 1, 1, 0, pond_stream_native(stream),
            parameters, NULL)) {
    die("The driver did not take a kernel's launch.");
  }
}

#define PRELUDE                                                                                \
  "#define KERNEL extern \"C\" __global__\n#define DEVICE static __device__\n#define GLOBAL\n" \
  "#define THREAD threadIdx.x\n#define THREADS blockDim.x\n"                                   \
  "typedef unsigned long long word_t;\n" TARGET_ARGUMENTS

const target_t cuda_target = {PRELUDE, compile_for_cuda, launch};
const target_t hip_target = {PRELUDE, compile_for_hip, launch};
