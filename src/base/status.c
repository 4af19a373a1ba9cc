#include "base/status.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/thread_state.h"

const char *pond_last_error(void) { return pond_thread()->last_error; }

const char *pond_errno_text(int error) {
  return strerror_l(error, newlocale(LC_ALL_MASK, "C", NULL)); /* libc's static one */
}

void pond_error_set(const char *format, ...) {
  pond_thread_t *thread = pond_thread();
  char text[sizeof thread->last_error];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  /* It may quote users' text, so all control codes but newlines and tabs are escaped. */
  char *to = thread->last_error, *end = to + sizeof text;
  for (const char *from = text; *from;) {
    size_t length = *from == '\n' || *from == '\t' ? 1 : pond_text_plain_length(from);
    if (to + (length ? length : sizeof "\\xNN" - 1) >= end) break;
    to = length ? mempcpy(to, from, length) : pond_text_put_byte(to, *from);
    from += length ? length : 1;
  }
  *to = '\0';
}
