/* A stand-in for NVRTC and hipRTC, whose APIs are alike. It compiles a kernel for this CPU, as a
 * grid of one thread, into a module that the double can run. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
  int source,
      library; /* files in memory; the second stays open, so that its path is never reused */
  char image[64];
} program_t;

static int create(program_t **out_program, const char *source) {
  program_t *program = *out_program = malloc(sizeof *program);
  if (!program) return 1;
  *program = (program_t){memfd_create("source", 0), memfd_create("library", 0), ""};
  snprintf(program->image, sizeof program->image, "double-module:/proc/self/fd/%d",
           program->library);
  return dprintf(program->source,
                 "#define __global__\n#define __device__\n"
                 "static const struct { int x; } threadIdx = {0}, blockDim = {1};\n"
                 "#define entry kernel_itself\n%s\n#undef entry\n"
                 "extern \"C\" void entry(arguments_t *words) { kernel_itself(*words); }\n",
                 source) < 0;
}

static int compile(const program_t *program) {
  char input[32], output[32];
  snprintf(input, sizeof input, "/proc/self/fd/%d", program->source);
  snprintf(output, sizeof output, "/proc/self/fd/%d", program->library);
  char *argv[] = {"c++",  "-O2", "-ffp-contract=off", "-shared", "-fPIC", "-xc++", input, "-o",
                  output, NULL};
  pid_t child;
  int status = 1;
  if (posix_spawnp(&child, argv[0], NULL, NULL, argv, environ) == 0) waitpid(child, &status, 0);
  return status != 0;
}

static int destroy(program_t **program) {
  close((*program)->source);
  free(*program);
  return 0;
}

#define DEFINE(name, parameters, body)                        \
  __attribute__((visibility("default"))) int name parameters; \
  int name parameters { return body; }
#define DEFINE_ALL(prefix, code)                                                                \
  DEFINE(prefix##CreateProgram,                                                                 \
         (program_t * *out, const char *source, const char *name, int count, void *a, void *b), \
         create(out, source))                                                                   \
  DEFINE(prefix##CompileProgram, (program_t * program, int count, void *options),               \
         compile(program))                                                                      \
  DEFINE(prefix##DestroyProgram, (program_t * *program), destroy(program))                      \
  DEFINE(prefix##Get##code##Size, (program_t * program, size_t * size),                         \
         (*size = sizeof program->image, 0))                                                    \
  DEFINE(prefix##Get##code, (program_t * program, char *out),                                   \
         (memcpy(out, program->image, sizeof program->image), 0))

DEFINE_ALL(nvrtc, PTX)
DEFINE_ALL(hiprtc, Code)
