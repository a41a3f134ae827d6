/* Telling a title or a comment from a header, by the rows below it. */
#ifndef CLIENT_INPUT_FORMAT_HEADER_H
#define CLIENT_INPUT_FORMAT_HEADER_H

#include "client/input/records.h"

/* Fails if the header of an open file is plainly none, because a row below it names the columns. Leaves `records`
 * where it is. */
coord_status header_check(const struct records *records);

#endif
