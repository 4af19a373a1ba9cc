/* Text from a file or the command line, in a form that a terminal only shows. */
#ifndef MILLPOND_CLI_SHOWN_H
#define MILLPOND_CLI_SHOWN_H

#include <limits.h>
#include <millpond/tag.h>

/* Returned by value, so that several can be used in one printf(). */
typedef struct shown_t {
  char text[PATH_MAX];
} shown_t;

static inline shown_t shown(const char *text) {
  shown_t result;
  pond_text_escape(text, result.text, sizeof result.text);
  return result;
}

#endif
