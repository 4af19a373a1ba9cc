#include "command.h"

#include <stdio.h>

exit_status_t command_lacks_memory(void) {
  fputs(
      "millpond: the command itself is short of memory, which says nothing about the trace; "
      "give it more, or see `ulimit -v`\n",
      stderr);
  return STATUS_FAILED;
}
