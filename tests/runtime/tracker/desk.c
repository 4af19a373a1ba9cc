#include "desk.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int desk_up(void **state, int (*rig_up)(void **state)) {
  desk_t *desk = calloc(1, sizeof *desk);
  if (!desk) abort();
  rig_up(state);
  desk->rig = *state;
  *state = desk;
  assert_ok(pond_tracker_create(&desk->tracker));
  return 0;
}

int desk_up_on_sim(void **state) { return desk_up(state, rig_up_on_sim); }
int desk_up_on_host(void **state) { return desk_up(state, rig_up_on_host); }

int desk_down(void **state) {
  desk_t *desk = *state;
  pond_tracker_release(desk->tracker);
  for (size_t i = 0; i < desk->shape_count; i++) pond_shape_release(desk->shapes[i]);
  rig_down(&(void *){desk->rig});
  for (size_t i = 0; i < desk->raw_count; i++) {
    assert_at_most((uint64_t)desk->raws[i].deletions, 1);
    free(desk->raws[i].address);
  }
  free(desk);
  return 0;
}

pond_shape_t *shape_of(desk_t *desk, const char *text) {
  assert_true(desk->shape_count < COUNT_OF(desk->shapes));
  assert_ok(pond_shape_parse(text, &desk->shapes[desk->shape_count]));
  return desk->shapes[desk->shape_count++];
}

/* ---- Raw memory ---- */

void *new_raw(desk_t *desk, size_t size) {
  assert_true(desk->raw_count < COUNT_OF(desk->raws));
  void *address = calloc(1, size);
  if (!address) abort();
  return desk->raws[desk->raw_count++].address = address;
}

void *new_table(desk_t *desk, void *const *addresses, size_t size) {
  return memcpy(new_raw(desk, size), addresses, size);
}

int deletions_of(desk_t *desk, const void *address) {
  for (size_t i = 0; i < desk->raw_count; i++) {
    if (desk->raws[i].address == address) return desk->raws[i].deletions;
  }
  return -1;
}

static void count_deletion(void *address, void *arg) {
  desk_t *desk = arg;
  desk->deletions++;
  for (size_t i = 0; i < desk->raw_count; i++) {
    if (desk->raws[i].address == address) desk->raws[i].deletions++;
  }
}

pond_memory_t with_deleter(desk_t *desk, void *address, uint64_t size) {
  return (pond_memory_t){sizeof(pond_memory_t),     desk->rig->device,  address, size,
                         .deleter = count_deletion, .deleter_arg = desk};
}

pond_memory_t from_pool(desk_t *desk, void *address, uint64_t size) {
  return (pond_memory_t){sizeof(pond_memory_t), desk->rig->device, address, size,
                         .pool = desk->rig->pool};
}

/* ---- Buffers ---- */

pond_buffer_t *new_buffer(desk_t *desk, const char *shape) {
  pond_buffer_t *buffer;
  assert_ok(pond_buffer_create(desk->rig->pool, shape_of(desk, shape), NULL, &buffer));
  assert_ok(pond_buffer_define(buffer, 0, NULL));
  return buffer;
}

pond_buffer_t *new_tuple(desk_t *desk, pond_buffer_t *const *elements, size_t count) {
  pond_buffer_t *tuple;
  assert_ok(pond_buffer_create_tuple(desk->rig->pool, count, elements, NULL, &tuple));
  return tuple;
}

pond_buffer_t *donate(desk_t *desk, pond_buffer_t *buffer) {
  pond_argument_t argument = {.buffer = buffer, .access = POND_DONATE};
  pond_launch_t *launch;
  pond_buffer_t *output;
  assert_ok(pond_launch_begin(desk->rig->a, 1, &argument, &launch));
  assert_ok(pond_launch_commit(launch, NULL, &output, NULL));
  return output;
}

pond_buffer_info_t buffer_info(pond_buffer_t *buffer) {
  pond_buffer_info_t info = {.struct_size = sizeof info};
  assert_ok(pond_buffer_get_info(buffer, &info));
  return info;
}

uint64_t live_blocks(desk_t *desk) { return pool_stats(desk->rig->pool).live_blocks; }

/* ---- Handles ---- */

pond_handle_t track(desk_t *desk, pond_buffer_t *buffer, const char *tag) {
  pond_handle_t handle;
  assert_ok(pond_tracker_register(desk->tracker, buffer, tag, &handle));
  assert_int_not_equal(handle, 0);
  return handle;
}

pond_handle_t hand_over(desk_t *desk, pond_buffer_t *buffer, const char *tag) {
  pond_handle_t handle = track(desk, buffer, tag);
  pond_buffer_release(buffer);
  return handle;
}

pond_handle_t track_memory(desk_t *desk, pond_memory_t memory, const char *shape) {
  pond_handle_t handle;
  pond_shape_t *parsed = shape_of(desk, shape);
  assert_ok(pond_tracker_register_memory(desk->tracker, &memory, parsed, "raw", &handle));
  assert_int_not_equal(handle, 0);
  return handle;
}

void untrack(desk_t *desk, pond_handle_t handle) {
  assert_ok(pond_tracker_unregister(desk->tracker, handle));
}

pond_buffer_t *resolve(desk_t *desk, pond_handle_t handle) {
  pond_buffer_t *buffer;
  assert_ok(pond_tracker_resolve(desk->tracker, handle, &buffer));
  return buffer;
}

pond_buffer_info_t handle_info(desk_t *desk, pond_handle_t handle) {
  pond_buffer_t *buffer = resolve(desk, handle);
  pond_buffer_info_t info = buffer_info(buffer);
  pond_buffer_release(buffer);
  return info;
}

void deconstruct(desk_t *desk, pond_handle_t handle, size_t count, pond_handle_t *out_elements) {
  size_t found;
  assert_ok(pond_tracker_deconstruct(desk->tracker, handle, count, out_elements, &found));
  assert_int_equal(found, count);
}

enum { LISTING_SIZE = 4096 };

static void append_handle(const pond_handle_info_t *info, void *text) {
  size_t length = strlen(text);
  snprintf((char *)text + length, LISTING_SIZE - length, "%s%s:%" PRIu64 "x%" PRIu64,
           length ? " " : "", info->tag, info->bytes, info->registrations);
}

const char *listing(desk_t *desk) {
  static char text[LISTING_SIZE];
  text[0] = '\0';
  assert_ok(pond_tracker_list(desk->tracker, append_handle, text));
  return text;
}
