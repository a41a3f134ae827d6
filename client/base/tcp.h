/* Tells a host that is gone or cut off from a process that is only slow: a host acknowledges for a frozen process. */
#ifndef CLIENT_BASE_TCP_H
#define CLIENT_BASE_TCP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Makes a socket send small messages at once, and probe the other host after each `probe_ms` without traffic. */
void tcp_tune(int fd, int64_t probe_ms);

/* The longest write that the socket's congestion control lets through at full speed; SIZE_MAX if it has no such limit.
 */
size_t tcp_burst(int fd);

/* True if the other host has sent nothing for `ms`, although we have tried it twice or more. False for a socket that is
 * not TCP, and once the other end has closed: its host may then be switched off. It costs one system call. */
bool tcp_is_silent(int fd, int64_t ms);

#endif
