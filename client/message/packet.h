/* What travels on a link for messages: packets, each a header and perhaps data. Numbers are in the host's order.
 *
 *     sender:   OFFER   what the message is; with the data, if that is small
 *     receiver: ASK     once a receive matches, unless the data came with the offer
 *     sender:   DATA
 *     receiver: TAKEN
 */
#ifndef CLIENT_MESSAGE_PACKET_H
#define CLIENT_MESSAGE_PACKET_H

#include "client/link/link.h"

enum packet_kind {
    PACKET_OFFER,
    PACKET_ASK,
    PACKET_DATA,
    PACKET_TAKEN,
    PACKET_GOODBYE /* the sender makes no more calls in `group`, though its offers stand */
};

/* It has no padding. */
struct packet_header {
    uint16_t kind, type;
    int32_t tag;
    uint64_t group, number, count;
    uint64_t bytes; /* that follow */
};

struct packet {
    struct packet_header header;
    char *data;
    size_t moved; /* of header and data together */
    struct packet *prev, *next;
};

/* Adds a packet that borrows `data` to a queue. */
coord_status packet_queue(struct packet **queue, const struct packet_header *header, void *data);

/* Sends as much of the queue as one system call takes. False if the link has ended. */
bool packet_send(struct link *link, struct packet **queue);

void packet_drop_all(struct packet **queue);

enum packet_progress {
    PACKET_WAITS,
    PACKET_HAS_HEADER, /* the caller sets `data` */
    PACKET_IS_WHOLE,   /* the next call begins another */
    PACKET_LINK_ENDED
};

enum packet_progress packet_receive(struct link *link, struct packet *packet);

#endif
