/* When the program asked after a call that it has started. Its threads write this, and the library's read it. */
#ifndef CLIENT_MESSAGE_ATTENTION_H
#define CLIENT_MESSAGE_ATTENTION_H

#include <stdint.h>

/* Times of clock_ms, or 0 for never. */
struct attention {
    _Atomic int64_t blocked_at; /* in coord_wait */
    _Atomic int64_t polled_at;  /* the latest coord_test */
};

#endif
