/* The version, and the macros with which the other headers declare their functions. */
#ifndef MILLPOND_API_H
#define MILLPOND_API_H

#define POND_VERSION_MAJOR 0
#define POND_VERSION_MINOR 2
#define POND_VERSION_PATCH 0

#ifdef __cplusplus
#define POND_API extern "C" __attribute__((visibility("default")))
#else
#define POND_API extern __attribute__((visibility("default")))
#endif

#endif
