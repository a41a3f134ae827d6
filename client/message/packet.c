#include "client/message/packet.h"

#include "client/base/error.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    HEADER = sizeof(struct packet_header),
    MOST_PARTS = 32, /* of one system call */
    BURST = 1 << 20  /* of one packet in one system call, so that links and the program's calls take turns */
};

coord_status packet_queue(struct packet **queue, const struct packet_header *header, void *data)
{
    struct packet *packet = malloc(sizeof *packet);
    if (!packet)
        return fail_memory();
    *packet = (struct packet){.header = *header, .data = data};
    DL_APPEND(*queue, packet);
    return COORD_OK;
}

static size_t unmoved(const struct packet *packet)
{
    return HEADER + packet->header.bytes - packet->moved;
}

static struct iovec rest_of_header(struct packet *packet)
{
    return (struct iovec){(char *)&packet->header + packet->moved, HEADER - packet->moved};
}

static struct iovec next_data(const struct packet *packet)
{
    size_t at = MAX(packet->moved, HEADER) - HEADER;
    return (struct iovec){packet->data + at, MIN(packet->header.bytes - at, BURST)};
}

static void drop_first(struct packet **queue)
{
    struct packet *first = *queue;
    *queue = first->next;
    if (*queue)
        (*queue)->prev = first->prev; /* the last packet, as utlist keeps it */
    free(first);
}

bool packet_send(struct link *link, struct packet **queue)
{
    struct iovec parts[MOST_PARTS];
    size_t count = 0;
    for (struct packet *packet = *queue; packet && count + 2 <= MOST_PARTS; packet = packet->next) {
        if (packet->moved < HEADER)
            parts[count++] = rest_of_header(packet);
        if (packet->header.bytes)
            parts[count++] = next_data(packet);
        if (unmoved(packet) > BURST)
            break;
    }
    ssize_t sent = count ? link_send(link, parts, count) : 0;
    for (size_t left = MAX(sent, 0); left > 0 && *queue;) {
        size_t part = MIN(left, unmoved(*queue));
        (*queue)->moved += part;
        left -= part;
        if (!unmoved(*queue))
            drop_first(queue);
    }
    return sent >= 0;
}

void packet_drop_all(struct packet **queue)
{
    while (*queue)
        drop_first(queue);
}

enum packet_progress packet_receive(struct link *link, struct packet *packet)
{
    bool in_header = packet->moved < HEADER;
    if (in_header || unmoved(packet)) {
        struct iovec part = in_header ? rest_of_header(packet) : next_data(packet);
        ssize_t got = link_receive(link, &part, 1);
        if (got < 0)
            return PACKET_LINK_ENDED;
        packet->moved += got;
    }
    if (in_header)
        return packet->moved == HEADER ? PACKET_HAS_HEADER : PACKET_WAITS;
    if (unmoved(packet))
        return PACKET_WAITS;
    packet->moved = 0;
    return PACKET_IS_WHOLE;
}
