/* All that leaves the core: replies, records and log lines, and the causes in them. Codes are proto/codes.h's. */
#ifndef DAEMON_CORE_JOB_OUTPUT_H
#define DAEMON_CORE_JOB_OUTPUT_H

#include "daemon/core/job/job.h"

#include <stdarg.h>

/* Returns its argument, or ends the process if that is NULL for want of memory. */
void *must(void *allocated) __attribute__((returns_nonnull));

/* Replaces a string that a message or struct owns with a copy of `text`, which may be NULL. */
void set_text(char **field, const char *text);

/* Whether a name from a client, such as a host's, is short enough and can be shown as it is. */
bool is_printable_name(const char *name);

/* The message is made printable. The caller frees the result with frame_free. */
Wire__Cause *cause_new(uint32_t code, int rank, const char *format, ...) __attribute__((format(printf, 3, 4)));
Wire__Cause *cause_from_list(uint32_t code, int rank, const char *format, va_list arguments);
Wire__Cause *cause_copy(const Wire__Cause *cause);

/* Replaces an owned cause with `cause`, which it takes over and which may be NULL. */
void set_cause(Wire__Cause **field, Wire__Cause *cause);

typedef void request_handler(struct core *core, struct core_client *client, const Wire__Request *request);

/* Sends a reply or news, with the revision of the client's own job. A large reply that does not fit its user's
 * memory is replaced by a refusal. */
void core_send(struct core_client *client, Wire__Reply *reply);

/* Answer a request; `reply` may be NULL for a bare acknowledgement. */
void core_reply(struct core_client *client, const Wire__Request *request, Wire__Reply *reply);
void core_refuse(struct core_client *client, const Wire__Request *request, uint32_t code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* If the charge may not become `cost`, refuses the request and returns true. */
bool refuse_if_past_budget(struct core_client *client, const Wire__Request *request, const struct charge *charge,
                           struct cost cost);

void core_store(struct core *core, uint64_t job, enum record_kind kind, uint64_t key, const void *message);
void core_erase(struct core *core, uint64_t job, uint32_t kind, uint64_t key);
void core_log(struct core *core, int priority, const struct job *job, int rank, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

#endif
