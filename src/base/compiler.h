/* Hints to the compiler, and the one trick of layout that C lacks a word for. */
#ifndef POND_BASE_COMPILER_H
#define POND_BASE_COMPILER_H

#include <stddef.h>

#define POND_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define POND_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define POND_NOINLINE __attribute__((noinline))
#define POND_INLINE static inline __attribute__((always_inline))
#define POND_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

/* GCC and Clang announce their sanitizers in different ways. */
#ifdef __has_feature
#define POND_HAS_FEATURE(name) __has_feature(name)
#else
#define POND_HAS_FEATURE(name) 0
#endif
#if defined(__SANITIZE_THREAD__) || POND_HAS_FEATURE(thread_sanitizer)
#define POND_TSAN 1
#endif
#if defined(__SANITIZE_ADDRESS__) || POND_HAS_FEATURE(address_sanitizer)
#define POND_ASAN 1
#endif

/* Runs a function when the library is loaded or unloaded: before the program's own constructors,
 * and after its destructors, even if it links the library statically. */
#define POND_AT_LOAD __attribute__((constructor(201)))
#define POND_AT_UNLOAD __attribute__((destructor(201)))

/* The struct of which `pointer` is the `member`. */
#define POND_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#endif
