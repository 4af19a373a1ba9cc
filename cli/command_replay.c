#include "command.h"
#include "summary.h"

exit_status_t command_replay(const options_t *options) {
  what_if_t what_if = {0};
  exit_status_t status = run_load(&what_if.run, options->traces[0], options->pool);
  if (status == STATUS_OK) status = what_if_replay(&what_if, options, (replay_plan_t){0});
  if (status <= STATUS_OUT_OF_MEMORY && options->json) {
    summary_write_json(stdout, &what_if);
    putchar('\n');
  } else if (status <= STATUS_OUT_OF_MEMORY) {
    summary_print_text(&what_if);
  }
  what_if_close(&what_if);
  return status;
}
