/* The protocol's constants and the product's limits; docs/limits.md lists them for users. */
#ifndef PROTO_LIMITS_H
#define PROTO_LIMITS_H

#include "proto/base/lengths.h"

#define PROTOCOL_VERSION 1
#define DEFAULT_ADDRESS "127.0.0.1:26540"
#define SYSTEM_SOCKET "/run/coordinatord/coordinatord.sock"

enum {
    LIMIT_WORKERS = 65536,
    LIMIT_FILES = 1000000,
    LIMIT_VERSION = 255, /* of an object's version tag */
    LIMIT_FRAME = 16 << 20,
    LIMIT_GREETING = 4 << 10,   /* a stranger can make us hold no more than this */
    LIMIT_MESSAGE = 2048,       /* a cause, with its NUL: room for two paths and a list of ranks */
    LIMIT_DRAINED_HOSTS = 4096, /* each page of status lists them all */
    LIMIT_JOB_DRAINS = 256,     /* hosts that one job is drained from; they are part of its record */
    LIMIT_SUBGROUPS = 256,      /* of one worker at a time: each is reported in every heartbeat */
    LIMIT_MESSAGES = 65536,     /* sends and receives of one worker that have begun and not ended */
    LIMIT_AWAITED = 64,         /* of those, in one heartbeat */
    LIMIT_DEPARTURES = 32,      /* the subgroups that a worker is remembered to have left */
    LIMIT_SHARED = 256 << 20,   /* all of one job's values, latches, ids and rounds, which the daemon holds in memory */
    LIMIT_VALUE = 64 << 10,
    LIMIT_KEY = 4 << 10,
    LIMIT_KEYS_AT_ONCE = 1 << 16, /* in one request */
    LIMIT_WORKING_SET = 4 << 20,  /* also of a conductor's state and of an answer */
    LIMIT_FAN_OUT = 1 << 30,      /* a working set or answer times the ranks: the daemon queues a copy for each */
    LIMIT_RESULTS = 8 << 20,      /* of one round: with the state they must fit a frame */
    TOKEN_SIZE = 16,
    SECRET_SIZE = 32,
};

#endif
