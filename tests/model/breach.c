#include "breach.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

static _Atomic rule_t first_rule;
static char first_text[512];

void breach_note(rule_t rule, const char *format, ...) {
  rule_t none = RULE_NONE;
  if (!atomic_compare_exchange_strong(&first_rule, &none, rule)) return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(first_text, sizeof first_text, format, arguments);
  va_end(arguments);
}

/* Relaxed, so that polling it orders no threads and hides no race from a sanitizer. */
rule_t breach_rule(void) { return atomic_load_explicit(&first_rule, memory_order_relaxed); }

const char *breach_text(void) { return first_text; }

void breach_clear(void) {
  atomic_store(&first_rule, RULE_NONE);
  first_text[0] = '\0';
}
