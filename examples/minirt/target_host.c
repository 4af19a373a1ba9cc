/* Kernels that $CC, or else `cc`, compiles, and that this process loads. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"
#include "target.h"

typedef struct {
  uint64_t words[CALL_WORDS];
} arguments_t;

typedef struct {
  void *library;
  void (*entry)(arguments_t arguments);
} program_t;

/* A blank variable counts as unset. */
static const char *setting(const char *name, const char *fallback) {
  const char *value = getenv(name);
  return value && value[strspn(value, " \t")] ? value : fallback;
}

static pond_status_t save(const char *source, const char *path, pond_creation_t *creation) {
  FILE *file = fopen(path, "w");
  bool written = file && fputs(source, file) != EOF;
  if (file && fclose(file) == 0 && written) return POND_OK;
  return FAIL(creation, "Cannot write %.200s: %s.", path, strerror(errno));
}

/* Runs a command without a shell. Its output goes to stderr, to keep stdout for our results. */
static pond_status_t run(char **argv, pond_creation_t *creation) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child;
  int status, error = posix_spawnp(&child, argv[0], &actions, NULL, argv, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error) {
    return FAIL(creation, "Cannot run the C compiler `%s`: %s. Install one, or name it in $CC.",
                argv[0], strerror(error));
  }
  if (waitpid(child, &status, 0) == child && status == 0) return POND_OK;
  return FAIL(creation, "The C compiler `%s` failed on a kernel.", argv[0]);
}

static pond_status_t build(char *input, char *output, pond_creation_t *creation) {
  /* $CC may have several words, as in "ccache gcc". Each takes at least one of its characters. */
  char *cc = must_have(strdup(setting("CC", "cc"))), *rest = NULL;
  char *flags[] = {"-O2", "-ffp-contract=off", "-shared", "-fPIC", input, "-o", output, NULL};
  char **argv = must_have(malloc(strlen(cc) * sizeof *argv + sizeof flags));
  size_t count = 0;
  for (char *word = strtok_r(cc, " \t", &rest); word; word = strtok_r(NULL, " \t", &rest)) {
    argv[count++] = word;
  }
  memcpy(argv + count, flags, sizeof flags);
  pond_status_t status = run(argv, creation);
  free(argv);
  free(cc);
  return status;
}

static void unload(void *value) {
  program_t *program = value;
  dlclose(program->library);
  free(program);
}

static pond_status_t load(const char *path, pond_creation_t *creation) {
  void *library = dlopen(path, RTLD_NOW);
  void *symbol = library ? dlsym(library, "entry") : NULL;
  if (!symbol) {
    pond_status_t status = FAIL(creation, "Cannot load a kernel: %s.", dlerror());
    if (library) dlclose(library);
    return status;
  }
  program_t *program = must_have(malloc(sizeof *program));
  program->library = library;
  memcpy(&program->entry, &symbol, sizeof symbol); /* ISO C has no cast to a function pointer */
  creation->value = program;
  creation->destroy = unload;
  struct stat file;
  if (stat(path, &file) == 0) creation->bytes = (uint64_t)file.st_size;
  return POND_OK;
}

static pond_status_t compile(void *request, pond_creation_t *creation) {
  const char *parent = setting("TMPDIR", "/tmp");
  char folder[PATH_MAX], input[PATH_MAX + 16], output[PATH_MAX + 16];
  snprintf(folder, sizeof folder, "%s/minirt-XXXXXX", parent);
  if (!mkdtemp(folder)) {
    return FAIL(creation, "Cannot create a folder in %s: %s.", parent, strerror(errno));
  }
  snprintf(input, sizeof input, "%s/kernel.c", folder);
  snprintf(output, sizeof output, "%s/kernel.so", folder);

  pond_status_t status = save(((build_t *)request)->source, input, creation);
  if (status == POND_OK) status = build(input, output, creation);
  if (status == POND_OK) status = load(output, creation);

  unlink(input);
  unlink(output); /* a loaded library outlives its file */
  rmdir(folder);
  return status;
}

typedef struct {
  const program_t *program;
  arguments_t arguments;
} queued_t;

static void run_queued(void *arg) {
  queued_t *queued = arg;
  queued->program->entry(queued->arguments);
  free(queued);
}

static void launch(void *program, pond_stream_t *stream, const call_t *call) {
  queued_t *queued = must_have(malloc(sizeof *queued));
  queued->program = program;
  memcpy(queued->arguments.words, call->words, sizeof call->words);
  must(pond_stream_launch(stream, run_queued, queued));
}

const target_t host_target = {
    "#define KERNEL\n#define DEVICE static\n#define GLOBAL\n#define THREAD 0\n#define THREADS 1\n"
    "typedef unsigned long long word_t;\n" TARGET_ARGUMENTS,
    compile, launch};
