/* Compression by zlib, which is loaded at run time. It never sees the descriptor. */
#ifndef POND_RECORD_GZIP_H
#define POND_RECORD_GZIP_H

#include <millpond/status.h>

#include "record/sink.h"

typedef struct pond_gzip_t pond_gzip_t;

/* How much of what has been given must reach the file. The numbers are zlib's. */
typedef enum { POND_GZIP_MORE = 0, POND_GZIP_FLUSH = 2, POND_GZIP_END = 4 } pond_gzip_flush_t;

pond_status_t pond_gzip_create(pond_gzip_t **out_gzip);
void pond_gzip_write(pond_gzip_t *gzip, pond_sink_t *sink, const void *bytes, size_t size,
                     pond_gzip_flush_t flush);
/* Does nothing for NULL. */
void pond_gzip_destroy(pond_gzip_t *gzip);

#endif
