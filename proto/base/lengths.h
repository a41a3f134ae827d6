/* The longest names, in bytes. proto/limits.h includes these among the product's limits. */
#ifndef PROTO_BASE_LENGTHS_H
#define PROTO_BASE_LENGTHS_H

enum {
    LIMIT_NAME = 128,
    LIMIT_USER = 64,
    LIMIT_HOST = 255, /* the longest DNS name */
};

#endif
