/* Pairs sends with receives: what each call and each packet means. It queues packets, and touches no socket. Ranks are
 * the job's. A failure is final, and leaves the messages for the caller to end. */
#ifndef CLIENT_MESSAGE_MATCHING_H
#define CLIENT_MESSAGE_MATCHING_H

#include "client/message/exchange.h"
#include "client/message/packet.h"

/* A send that no receive has matched yet. */
struct offer {
    struct packet_header header;
    int sender;
    struct offer *prev, *next;
    char data[];
};

/* What this rank knows of one other, or of itself. */
struct partner {
    struct packet *outgoing;
    bool wanted;            /* some message has needed a link with it */
    size_t carried;         /* the bytes of our unfinished sends whose data went with the offer */
    int offers;             /* its own that we hold */
    struct offer *arriving; /* the offer whose data is on its way in, or NULL */
    bool left;              /* the job */
    struct departures departures;
};

struct matching {
    int rank, size;
    struct partner *partners;
    struct message *messages; /* that have not ended, oldest first */
    size_t count;
    struct offer *offers; /* oldest first */
    uint64_t sends;
    struct departures departures; /* this rank's */
};

/* The job's rank of a message's other end, or COORD_ANY_RANK. */
int message_partner(const struct message *message);

/* The group's number for a rank of the job, or -1. */
int message_group_rank(const struct message_group *group, int job_rank);

/* As in "receive with tag 3". Returns `out`. */
char *message_call(const struct message *message, char out[MESSAGE_CALL_TEXT]);

/* Whether the message cannot do without, or may be matched by, that rank. */
bool message_involves(const struct message *message, int job_rank);

bool partner_has_left(const struct partner *partner, uint64_t group);

/* A message is added, and then started unless there has been a failure. */
void matching_add(struct matching *matching, struct message *message, int64_t now);
coord_status matching_start(struct matching *matching, struct message *message);

/* Checks a packet's header and sets its `data`; and acts on the packet once it is whole. */
coord_status matching_place(struct matching *matching, int from, struct packet *packet);
coord_status matching_take(struct matching *matching, int from, const struct packet_header *header);

/* `rank` has left the group of that id. */
coord_status matching_note_leaver(struct matching *matching, int rank, uint64_t group);

/* A link with `rank` has been made. It learns which subgroups this rank left before that. */
coord_status matching_greet(struct matching *matching, int rank);

/* This rank leaves; see exchange_leave. */
coord_status matching_leave(struct matching *matching, const struct message_group *group, int64_t now);
bool matching_has_messages(const struct matching *matching, const struct message_group *group);

/* Ends every message with `status`, and drops all that is queued or offered. */
void matching_end_all(struct matching *matching, coord_status status);

#endif
