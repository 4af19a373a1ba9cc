#include "summary.h"

#include <inttypes.h>
#include <stdio.h>

#include "json.h"
#include "size.h"

static void print_label(const char *label) { printf("%-16s", label); }

static void print_bytes(const char *label, uint64_t bytes) {
  print_label(label);
  fputs(size_format(bytes).text, stdout);
  if (bytes >= 1024) printf(" (%s bytes)", size_format_count(bytes).text);
}

static void print_out_of_memory(const replay_result_t *result) {
  printf("out of memory at line %" PRIu64, result->line);
  if (result->in_step) {
    printf(", in step %" PRIu64 "\n", result->step);
  } else {
    puts(", before any step");
  }
  print_label("cause");
  puts(result->message);
}

void summary_print_text(const summary_t *summary) {
  const replay_result_t *result = summary->result;
  const pond_pool_stats_t *stats = &result->stats;

  print_label("trace");
  puts(summary->trace_name);
  print_label("device");
  fputs(summary->device_name, stdout);
  if (summary->capacity_bytes) printf(", capacity %s", size_format(summary->capacity_bytes).text);
  putchar('\n');
  print_label("outcome");
  if (result->outcome == REPLAY_FITTED) {
    puts("fitted");
  } else {
    print_out_of_memory(result);
    print_bytes("trace needs", summary->trace_peak_live_bytes);
    puts(" live at its peak");
  }

  print_label("allocations");
  puts(size_format_count(stats->allocations).text);
  print_bytes("peak live", stats->peak_live_bytes);
  putchar('\n');
  print_bytes("peak committed", stats->peak_committed_bytes);
  if (stats->peak_live_bytes) {
    printf(", %.3f x peak live",
           (double)stats->peak_committed_bytes / (double)stats->peak_live_bytes);
  }
  putchar('\n');
  print_label("moved");
  puts(size_format(stats->moved_bytes).text);
  if (result->marked) {
    print_label("pages verified");
    puts(size_format_count(result->verified_pages).text);
  }
}

static void print_json_number(const char *key, uint64_t number) {
  printf(", \"%s\": %" PRIu64, key, number);
}

static void print_json_out_of_memory(const replay_result_t *result) {
  printf("{\"line\": %" PRIu64, result->line);
  if (result->in_step) {
    print_json_number("step", result->step);
  } else {
    fputs(", \"step\": null", stdout);
  }
  print_json_number("request_bytes", result->request_bytes);
  fputs(", \"message\": ", stdout);
  json_write_string(stdout, result->message);
  putchar('}');
}

void summary_print_json(const summary_t *summary) {
  const replay_result_t *result = summary->result;
  bool completed = result->outcome == REPLAY_FITTED;

  fputs("{\"trace\": ", stdout);
  json_write_string(stdout, summary->trace_name);
  fputs(", \"device\": ", stdout);
  json_write_string(stdout, summary->device_name);
  printf(", \"completed\": %s", completed ? "true" : "false");
  print_json_number("allocations", result->stats.allocations);
  print_json_number("peak_live_bytes", result->stats.peak_live_bytes);
  print_json_number("peak_committed_bytes", result->stats.peak_committed_bytes);
  print_json_number("trace_peak_live_bytes", summary->trace_peak_live_bytes);
  print_json_number("moved_bytes", result->stats.moved_bytes);
  print_json_number("verified_pages", result->verified_pages);
  fputs(", \"out_of_memory\": ", stdout);
  if (completed) {
    fputs("null", stdout);
  } else {
    print_json_out_of_memory(result);
  }
  puts("}");
}
