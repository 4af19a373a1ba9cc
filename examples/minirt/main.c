/* minirt: a small runtime on millpond's public API. docs/minirt.md walks through it. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "client.h"
#include "must.h"
#include "reference.h"

static const char usage[] =
    "Usage: minirt [--device NAME] [--steps N] [--json]\n"
    "Trains a two-layer network for N steps (default 200) on host (the default), opencl:0, cuda:0\n"
    "or hip:0, with kernels that it compiles.\n";

typedef struct {
  const char *device;
  uint64_t steps;
  bool json;
} options_t;

static _Noreturn void refuse(const char *problem, const char *argument) {
  fprintf(stderr, "minirt: %s '%s'.\n%s", problem, argument, usage);
  exit(2);
}

static uint64_t parse_steps(const char *text) {
  errno = 0;
  uint64_t steps = strtoull(text, NULL, 10);
  if (steps == 0 || errno || text[strspn(text, "0123456789")]) {
    refuse("--steps takes a whole number from 1 up, not", text);
  }
  return steps;
}

static options_t parse_options(char **argv) {
  options_t options = {.device = "host", .steps = 200};
  for (char **arg = argv + 1; *arg; arg++) {
    if (strcmp(*arg, "--steps") == 0) {
      options.steps = parse_steps(arg[1] ? *++arg : "");
    } else if (strcmp(*arg, "--device") == 0) {
      if (!arg[1]) refuse("A device's name must follow", *arg);
      options.device = *++arg;
    } else if (strcmp(*arg, "--json") == 0) {
      options.json = true;
    } else if (strcmp(*arg, "--help") == 0) {
      fputs(usage, stdout);
      exit(EXIT_SUCCESS);
    } else {
      refuse("Unknown argument", *arg);
    }
  }
  return options;
}

int main(int argc, char **argv) {
  (void)argc;
  options_t options = parse_options(argv);

  service_t *service = service_open(options.device);
  client_t client = client_start(service);
  for (uint64_t step = 0; step < options.steps; step++) client_step(&client);
  client_finish(&client);
  service_stats_t stats = service_stats(service);
  service_close(service);

  float reference_loss = reference_train(options.steps);
  if (options.json) { /* nine digits tell any two floats apart */
    printf("{\"first_loss\": %.9g, \"last_loss\": %.9g, \"reference_loss\": %.9g, ",
           client.first_loss, client.last_loss, reference_loss);
    printf("\"compilations\": %" PRIu64 ", \"donations\": %" PRIu64 ", ", stats.compilations,
           stats.donations);
    printf("\"peak_committed_bytes\": %" PRIu64 "}\n", stats.peak_committed_bytes);
  } else {
    printf("Loss            %g, then %g\n", client.first_loss, client.last_loss);
    printf("Reference loss  %g\n", reference_loss);
    printf("Compilations    %" PRIu64 "\n", stats.compilations);
    printf("Donations       %" PRIu64 "\n", stats.donations);
    printf("Peak committed  %" PRIu64 " bytes\n", stats.peak_committed_bytes);
  }
  if (fflush(stdout) != 0 || ferror(stdout)) die("Cannot write the results.");
  return EXIT_SUCCESS;
}
