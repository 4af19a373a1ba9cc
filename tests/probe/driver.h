/* The driver's calls, and the small things that most probes make with them. */
#ifndef POND_TESTS_PROBE_DRIVER_H
#define POND_TESTS_PROBE_DRIVER_H

#include "more_abi.h"
#include "probe.h"

#define MIB ((size_t)1 << 20)

extern bool is_cuda;
extern pond_gpu_api_t api;
extern more_api_t more;

/* Loads and starts the driver, and makes no context. */
void driver_start(void);
/* The vendor's name for a member of `api` or `more`. */
const char *driver_name(const void *member);
void driver_need(const void *member);
/* An error ends the probe with this outcome. */
void driver_check(const void *member, int result, const char *outcome);
/* An error means that the probe failed, or that it is unavailable if the call is not supported. */
void driver_must(const void *member, int result);

#define INVOKE(function, arguments) (function) arguments /* NOLINT(*-parentheses): has its own */
/* Gives the call's result. The probe is unavailable if the driver lacks the function. */
#define CALL(function, arguments) (driver_need(&(function)), INVOKE(function, arguments))
/* A call that only sets the scene, so that its error says nothing about the claim. */
#define MUST(function, arguments) driver_must(&(function), CALL(function, arguments))
/* A call whose error refutes the claim. */
#define CLAIM_WORKS(function, arguments) \
  driver_check(&(function), CALL(function, arguments), "refuted")

int device_count(void);
int device_handle(int ordinal);
void device_select(int ordinal);
/* The probe is unavailable unless the first GPU has this attribute. */
void device_need(int attribute, const char *what);
/* The same, unless there is a second GPU, and with `as_peer` one that can reach the first. */
void device_need_second(bool as_peer);

void *new_stream(void); /* non-blocking */
void *new_event(void);
/* Polls for long enough that work which nothing holds would finish. */
bool finishes_soon(void *event);
uint64_t new_memory(size_t size);
uint64_t new_pinned(size_t size);

void fill(void *stream, uint64_t address, uint8_t value, size_t size);
void copy(void *stream, uint64_t to, uint64_t from, size_t size);
/* Whether the bytes all have `value` after the stream's work. */
bool holds(void *stream, uint64_t address, uint8_t value, size_t size);

/* CUDA's virtual memory. */
pond_cu_allocation_t page_properties(int ordinal);
pond_cu_access_t page_access(int ordinal);
size_t page_size(void);
uint64_t new_addresses(size_t size);
/* Maps a page for its own device's use. */
void map_page(int ordinal, uint64_t address, uint64_t page);
/* Adjacent mappings of a page each. */
uint64_t new_mapped_pages(int ordinal, size_t count);

double now_ns(void);

#endif
