/* Hints to the compiler. */
#ifndef POND_BASE_COMPILER_H
#define POND_BASE_COMPILER_H

#define POND_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define POND_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define POND_NOINLINE __attribute__((noinline))
#define POND_INLINE static inline __attribute__((always_inline))
#define POND_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

#endif
