/* This drives inflate() itself, because gzread() takes whatever follows a gzip member for padding
 * unless it is a sound header, and would pass off part of a damaged file as the whole. */
#include "input.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { RAW_BYTES = 64 * 1024, GZIP_WINDOW_BITS = MAX_WBITS + 16 };

struct input_t {
  FILE *file;
  const char *error;
  uint64_t raw_bytes;
  bool is_gzip, is_cut_off, lacks_memory;
  bool in_member;  /* gzip data that ends now is cut off */
  z_stream stream; /* for plain input too, next_in and avail_in are the unread part of `raw` */
  unsigned char raw[RAW_BYTES];
};

/* Returns whether there are raw bytes to read. */
static bool refill(input_t *input) {
  if (input->stream.avail_in > 0) return true;
  if (input->error || feof(input->file)) return false;
  input->stream.next_in = input->raw;
  input->stream.avail_in = (uInt)fread(input->raw, 1, sizeof input->raw, input->file);
  input->raw_bytes += input->stream.avail_in;
  if (ferror(input->file)) input->error = strerror(errno);
  return input->stream.avail_in > 0;
}

input_t *input_open(const char *path) {
  input_t *input = calloc(1, sizeof *input);
  if (!input) return NULL;
  input->file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
  if (!input->file) {
    free(input);
    return NULL;
  }
  input->is_gzip = refill(input) && input->raw[0] == 0x1f && input->raw[1] == 0x8b;
  if (input->is_gzip && inflateInit2(&input->stream, GZIP_WINDOW_BITS) != Z_OK) {
    input->error = "zlib could not be started";
    input->lacks_memory = true;
  }
  return input;
}

void input_close(input_t *input) {
  if (input->is_gzip) inflateEnd(&input->stream);
  if (input->file != stdin) fclose(input->file);
  free(input);
}

static size_t read_plain(input_t *input, char *buffer, uInt size) {
  if (!refill(input)) return 0;
  if (size > input->stream.avail_in) size = input->stream.avail_in;
  memcpy(buffer, input->stream.next_in, size);
  input->stream.next_in += size;
  input->stream.avail_in -= size;
  return size;
}

static size_t read_gzip(input_t *input, char *buffer, uInt size) {
  z_stream *stream = &input->stream;
  stream->next_out = (Bytef *)buffer;
  stream->avail_out = size;
  while (stream->avail_out == size && !input->error && !input->is_cut_off) {
    if (!refill(input) && (input->error || !input->in_member)) break;
    if (!input->in_member && *stream->next_in == 0) { /* tapes and tar pad with zeros */
      stream->next_in++;
      stream->avail_in--;
      continue;
    }
    int result = inflate(stream, Z_NO_FLUSH);
    input->in_member = result != Z_STREAM_END;
    if (result == Z_STREAM_END) {
      inflateReset(stream); /* another member may follow, as after `cat a.gz b.gz` */
    } else if (result == Z_BUF_ERROR) {
      input->is_cut_off = true;
    } else if (result != Z_OK) {
      input->error = "the gzip data is damaged";
      input->lacks_memory = result == Z_MEM_ERROR;
    }
  }
  return size - stream->avail_out;
}

size_t input_read(input_t *input, char *buffer, size_t size) {
  uInt most = size < UINT_MAX ? (uInt)size : UINT_MAX;
  return input->is_gzip ? read_gzip(input, buffer, most) : read_plain(input, buffer, most);
}

const char *input_error(const input_t *input) { return input->error; }

bool input_lacks_memory(const input_t *input) { return input->lacks_memory; }

bool input_is_cut_off(const input_t *input) { return input->is_cut_off; }

uint64_t input_raw_bytes(const input_t *input) { return input->raw_bytes; }
