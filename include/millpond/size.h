/* Sizes as people write them, and the memory that a percentage on the host is a part of. */
#ifndef MILLPOND_SIZE_H
#define MILLPOND_SIZE_H

#include <millpond/status.h>
#include <stdint.h>

/* Reads "24GiB", "24 GB", "1.5g" or "1073741824", in any letter case. GB is 10^9; GiB, Gi and G are
 * 2^30. The result is exact, less any fraction of a byte. Unless `whole_bytes` is 0, it also reads
 * a percentage of that, such as "80%".
 *
 * Errors: POND_INVALID_ARGUMENT, with a message that quotes the text and says what is wrong. */
POND_API pond_status_t pond_size_parse(const char *text, uint64_t whole_bytes, uint64_t *out_bytes);

/* The machine's RAM, or the lowest limit of the control groups that this process is in. */
POND_API uint64_t pond_host_total_bytes(void);

/* How much more of that the kernel can give now without killing anything. */
POND_API uint64_t pond_host_available_bytes(void);

#endif
