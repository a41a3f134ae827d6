/* Authenticated stream sockets between the members of one generation. */
#ifndef CLIENT_LINK_LINK_H
#define CLIENT_LINK_LINK_H

#include "client/link/alarm.h"
#include "proto/base/text.h"
#include "proto/frame.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

enum {
    LINK_ADDRESS = 64,
    LINK_SOCKET = 48,
    LINK_LABEL = TEXT_LABEL,
    LINK_SECRET = 32
};

struct link_endpoint {
    char address[LINK_ADDRESS]; /* numeric, IPv4 or IPv6 */
    uint16_t port;
    char socket[LINK_SOCKET]; /* a random abstract Unix socket's name, printable, without the leading NUL */
};

struct link_self {
    uint64_t job;
    uint32_t generation;
    int rank;               /* in the job */
    char label[LINK_LABEL]; /* "rank 3 (host b, pid 12)" */
    uint8_t secret[LINK_SECRET];
    uint64_t version;   /* a digest of all that linked ranks must agree on */
    int64_t silence_ms; /* see link_is_silent */
};

struct link_peer {
    int rank; /* in the job */
    char label[LINK_LABEL];
    uint64_t channel; /* tells apart several links between the same two ranks; both ends give the same number */
    bool local;       /* by Unix socket rather than TCP */
    bool dial;        /* we dial `endpoint`; otherwise the peer dials us */
    struct link_endpoint endpoint;
    bool unwanted; /* we do not dial it yet */
    /* The results of link_connect. */
    struct link *link; /* the caller closes it */
    bool unreachable;
    const char *why; /* static */
};

/* Only the functions below write to a link. No call on it blocks, unless it takes a deadline. */
struct link {
    int fd;                         /* to wait on */
    int rank;                       /* the peer's, in the job */
    bool local;                     /* by Unix socket rather than TCP */
    char label[LINK_LABEL];         /* the peer's */
    char name[2 * LINK_LABEL + 32]; /* "the link between A and B", the same at both ends */
    int64_t silence_ms;
    size_t burst; /* see tcp_burst */
    int error;    /* the errno that ended it, or 0 */
    struct frame_reader frames;
};

/* Takes over a connected socket from descriptor_open, unless memory runs out: then it returns NULL. */
struct link *link_new(int fd, const struct link_self *self, const struct link_peer *peer);

/* Accepts NULL. */
void link_close(struct link *link);

/* Each returns the number of bytes moved, which is 0 if it would have to wait, or -1 if the link has ended.
 * link_send may shorten the parts. */
ssize_t link_send(struct link *link, struct iovec *parts, size_t count);
ssize_t link_receive(struct link *link, struct iovec *parts, size_t count);

/* Copies the next `size` bytes, and leaves them to be received. False unless they have all arrived. */
bool link_peek(struct link *link, void *to, size_t size);

/* For a link that carries a few protobuf messages of up to LIMIT_GREETING bytes, and so is never full. A failure to
 * send shows on receiving. Receive until the result is not FRAME_READY; see frame_read. */
void link_send_message(struct link *link, const void *message);
enum frame_result link_receive_message(struct link *link, const ProtobufCMessageDescriptor *type, void **message);

/* Of a link that has ended: true if the peer's process closed it or ended, false if the network may have done it. */
bool link_was_closed_by_peer(const struct link *link);

/* Sets the last error to how the link ended, claiming no death, and returns COORD_ERR_LINK, or COORD_ERR_SYSTEM if this
 * host ran out of memory. `when` is "" or the like of " in operation 3". */
coord_status link_explain_end(const struct link *link, const char *when);

/* True if the peer's host has acknowledged nothing for link_self.silence_ms. A frozen peer, or one that does not read,
 * does not cause it. Any thread may ask while the link is open. Accepts NULL. */
bool link_is_silent(const struct link *link);

/* Sets the last error for a silent link, and returns COORD_ERR_LINK. */
coord_status link_explain_silence(const struct link *link);

/* Whether this process may make the memory that a node shares. */
bool link_can_share(void);

/* Makes zeroed memory that can be passed to other processes. Its pages are reserved and its size is sealed, so no
 * access to it can raise SIGBUS. The caller gives *fd to descriptor_close. */
coord_status link_memory_new(size_t size, int *fd);

/* Maps such memory for reading and writing, after checking its seal and size. The caller unmaps it. */
coord_status link_memory_map(int fd, size_t size, void **memory);

/* Pass a descriptor over a local link. They fail with COORD_ERR_LINK, which names the link, with COORD_ERR_SYSTEM if
 * descriptors run out, or with COORD_ERR_INTERRUPTED. The receiver gives *fd to descriptor_close. */
coord_status link_send_fd(struct link *link, int fd, struct alarm *alarm, int64_t deadline);
coord_status link_receive_fd(struct link *link, int *fd, struct alarm *alarm, int64_t deadline);

#endif
