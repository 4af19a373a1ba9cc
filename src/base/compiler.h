/* Hints to the compiler, and the one trick of layout that C lacks a word for. */
#ifndef POND_BASE_COMPILER_H
#define POND_BASE_COMPILER_H

#include <stddef.h>

#define POND_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define POND_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define POND_NOINLINE __attribute__((noinline))
#define POND_INLINE static inline __attribute__((always_inline))
#define POND_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

/* The struct of which `pointer` is the `member`. */
#define POND_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#endif
