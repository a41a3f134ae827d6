#include "client/message/matching.h"

#include "client/base/error.h"
#include "client/collective/team.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

enum {
    LARGEST_CARRIED = 128 << 10, /* copying this much costs less than asking for it */
    MOST_CARRIED = 1 << 20       /* of one rank's data that another holds without having asked for it */
};

/* ---- Messages ---- */

static int job_rank_of(const struct message_group *group, int rank)
{
    return group->job_ranks ? group->job_ranks[rank] : rank;
}

int message_partner(const struct message *message)
{
    return message->rank == COORD_ANY_RANK ? COORD_ANY_RANK : job_rank_of(&message->group, message->rank);
}

int message_group_rank(const struct message_group *group, int job_rank)
{
    if (!group->job_ranks)
        return job_rank;
    for (int rank = 0; rank < group->size; rank++)
        if (group->job_ranks[rank] == job_rank)
            return rank;
    return -1;
}

bool message_involves(const struct message *message, int job_rank)
{
    return message->rank == COORD_ANY_RANK ? message_group_rank(&message->group, job_rank) >= 0
                                           : message_partner(message) == job_rank;
}

char *message_call(const struct message *message, char out[MESSAGE_CALL_TEXT])
{
    if (message->tag < 0)
        snprintf(out, MESSAGE_CALL_TEXT, "%s", message->tag == TAG_SUBGROUP ? "coord_subgroup" : "all_to_all");
    else
        snprintf(out, MESSAGE_CALL_TEXT, "%s with tag %d", message->sends ? "send" : "receive", message->tag);
    return out;
}

static size_t bytes_of(const struct message *message)
{
    return message->count * team_type_size(message->type);
}

static void end(struct matching *matching, struct message *message, coord_status status)
{
    DL_DELETE(matching->messages, message);
    matching->count--;
    if (message->carried)
        matching->partners[message_partner(message)].carried -= bytes_of(message);
    message->ended(message, status);
}

/* Our send of that number, or the receive that has matched `partner`'s. */
static struct message *find(const struct matching *matching, bool sends, int partner, uint64_t number)
{
    for (struct message *message = matching->messages; message; message = message->next)
        if (message->number == number && message->sends == sends && message_partner(message) == partner &&
            (sends || message->state == MESSAGE_MOVING))
            return message;
    return NULL;
}

/* ---- Ranks that have left ---- */

bool partner_has_left(const struct partner *partner, uint64_t group)
{
    return partner->left || departures_include(&partner->departures, group);
}

static bool all_others_have_left(const struct matching *matching, const struct message_group *group)
{
    for (int rank = 0; rank < group->size; rank++) {
        int other = job_rank_of(group, rank);
        if (other != matching->rank && !partner_has_left(&matching->partners[other], group->id))
            return false;
    }
    return group->size > 1;
}

static coord_status check_for_leavers(const struct matching *matching, const struct message *message)
{
    char call[MESSAGE_CALL_TEXT];
    int partner = message_partner(message);
    if (message->state != MESSAGE_UNMATCHED)
        return COORD_OK;
    if (partner == COORD_ANY_RANK && all_others_have_left(matching, &message->group))
        return fail(COORD_ERR_LEFT, "all other ranks left without answering rank %d's %s", matching->rank,
                    message_call(message, call));
    if (partner != COORD_ANY_RANK && partner_has_left(&matching->partners[partner], message->group.id))
        return fail(COORD_ERR_LEFT, "rank %d left without answering rank %d's %s", partner, matching->rank,
                    message_call(message, call));
    return COORD_OK;
}

coord_status matching_note_leaver(struct matching *matching, int rank, uint64_t group)
{
    struct partner *partner = &matching->partners[rank];
    if (group)
        departures_add(&partner->departures, group);
    else
        partner->left = true;
    coord_status status = COORD_OK;
    for (const struct message *message = matching->messages; message && !status; message = message->next)
        status = check_for_leavers(matching, message);
    return status;
}

/* ---- Offers ---- */

static coord_status reply(struct matching *matching, int to, enum packet_kind kind, uint64_t number)
{
    return packet_queue(&matching->partners[to].outgoing, &(struct packet_header){.kind = kind, .number = number},
                        NULL);
}

static bool matches(const struct message *message, const struct offer *offer)
{
    return !message->sends && message->state == MESSAGE_UNMATCHED && message->group.id == offer->header.group &&
           message->tag == offer->header.tag && message_involves(message, offer->sender);
}

static coord_status finish_receive(struct matching *matching, struct message *receive)
{
    coord_status status = reply(matching, message_partner(receive), PACKET_TAKEN, receive->number);
    if (!status)
        end(matching, receive, COORD_OK);
    return status;
}

static void finish_own_pair(struct matching *matching, struct message *receive)
{
    struct message *send = find(matching, true, matching->rank, receive->number);
    if (bytes_of(receive))
        memmove(receive->buffer, send->buffer, bytes_of(receive));
    end(matching, send, COORD_OK);
    end(matching, receive, COORD_OK);
}

static coord_status accept_offer(struct matching *matching, struct message *receive, const struct offer *offer)
{
    const struct packet_header *header = &offer->header;
    char call[MESSAGE_CALL_TEXT];
    if (header->type != receive->type || header->count != receive->count)
        return fail(COORD_ERR_MISMATCH, "ranks disagree in %s%s: rank %d sends %zu x %s but rank %d expects %zu x %s",
                    receive->tag < 0 ? "" : "a ", message_call(receive, call), offer->sender, (size_t)header->count,
                    team_type_name(header->type), matching->rank, receive->count, team_type_name(receive->type));
    receive->state = MESSAGE_MOVING;
    receive->number = header->number;
    receive->rank = message_group_rank(&receive->group, offer->sender);
    if (offer->sender == matching->rank) {
        finish_own_pair(matching, receive);
        return COORD_OK;
    }
    if (header->bytes != bytes_of(receive))
        return reply(matching, offer->sender, PACKET_ASK, header->number);
    if (header->bytes)
        memcpy(receive->buffer, offer->data, header->bytes);
    return finish_receive(matching, receive);
}

static struct offer *offer_new(int sender, const struct packet_header *header)
{
    struct offer *offer = malloc(sizeof *offer + header->bytes);
    if (offer)
        *offer = (struct offer){.header = *header, .sender = sender};
    return offer;
}

static void drop_offer(struct matching *matching, struct offer *offer)
{
    DL_DELETE(matching->offers, offer);
    matching->partners[offer->sender].offers--;
    free(offer);
}

/* Takes over the offer. */
static coord_status add_offer(struct matching *matching, struct offer *offer)
{
    DL_APPEND(matching->offers, offer);
    matching->partners[offer->sender].offers++;
    struct message *receive = matching->messages;
    while (receive && !matches(receive, offer))
        receive = receive->next;
    if (!receive)
        return COORD_OK;
    coord_status status = accept_offer(matching, receive, offer);
    drop_offer(matching, offer);
    return status;
}

/* ---- This rank's calls ---- */

static coord_status start_send(struct matching *matching, struct message *send)
{
    int to = message_partner(send);
    struct partner *partner = &matching->partners[to];
    send->number = ++matching->sends;
    struct packet_header header = {.kind = PACKET_OFFER,
                                   .type = send->type,
                                   .tag = send->tag,
                                   .group = send->group.id,
                                   .number = send->number,
                                   .count = send->count};
    if (to == matching->rank) {
        struct offer *offer = offer_new(to, &header);
        return offer ? add_offer(matching, offer) : fail_memory();
    }
    send->carried = bytes_of(send) <= LARGEST_CARRIED && partner->carried + bytes_of(send) <= MOST_CARRIED;
    if (send->carried) {
        partner->carried += bytes_of(send);
        header.bytes = bytes_of(send);
    }
    partner->wanted = true;
    coord_status status = check_for_leavers(matching, send);
    return status ? status : packet_queue(&partner->outgoing, &header, send->buffer);
}

static coord_status start_receive(struct matching *matching, struct message *receive)
{
    for (struct offer *offer = matching->offers; offer; offer = offer->next)
        if (matches(receive, offer)) {
            coord_status status = accept_offer(matching, receive, offer);
            drop_offer(matching, offer);
            return status;
        }
    if (receive->rank != COORD_ANY_RANK)
        matching->partners[message_partner(receive)].wanted = true;
    else /* a sender may be one that cannot dial us */
        for (int rank = 0; rank < receive->group.size; rank++)
            matching->partners[job_rank_of(&receive->group, rank)].wanted = true;
    matching->partners[matching->rank].wanted = false;
    return check_for_leavers(matching, receive);
}

void matching_add(struct matching *matching, struct message *message, int64_t now)
{
    message->state = MESSAGE_UNMATCHED;
    message->carried = message->timed_out = false;
    message->number = 0;
    message->since = now;
    DL_APPEND(matching->messages, message);
    matching->count++;
}

coord_status matching_start(struct matching *matching, struct message *message)
{
    return message->sends ? start_send(matching, message) : start_receive(matching, message);
}

static bool is_within(uint64_t id, const struct message_group *group)
{
    return !group->id || id == group->id;
}

static coord_status say_goodbye(struct partner *partner, uint64_t group)
{
    return packet_queue(&partner->outgoing, &(struct packet_header){.kind = PACKET_GOODBYE, .group = group}, NULL);
}

coord_status matching_greet(struct matching *matching, int rank)
{
    matching->partners[rank].wanted = true;
    coord_status status = COORD_OK;
    for (size_t i = 0; i < matching->departures.count && !status; i++)
        status = say_goodbye(&matching->partners[rank], matching->departures.groups[i]);
    return status;
}

coord_status matching_leave(struct matching *matching, const struct message_group *group, int64_t now)
{
    if (group->id)
        departures_add(&matching->departures, group->id);
    struct offer *offer, *next_offer;
    DL_FOREACH_SAFE (matching->offers, offer, next_offer)
        if (is_within(offer->header.group, group))
            drop_offer(matching, offer);
    struct message *message, *next;
    char call[MESSAGE_CALL_TEXT];
    DL_FOREACH_SAFE (matching->messages, message, next) {
        if (!is_within(message->group.id, group))
            continue;
        if (message->attention) { /* the leaving thread blocks on it from now on */
            message->attention = NULL;
            message->since = now;
        }
        bool others_may_take_it = message->sends && message_partner(message) != matching->rank;
        if (message->state == MESSAGE_UNMATCHED && !others_may_take_it)
            end(matching, message,
                fail(COORD_ERR_LEFT, "rank %d left before its %s was answered", matching->rank,
                     message_call(message, call)));
    }
    coord_status status = COORD_OK;
    for (int rank = 0; rank < group->size && !status; rank++) {
        struct partner *partner = &matching->partners[job_rank_of(group, rank)];
        if (partner->wanted && !partner->left)
            status = say_goodbye(partner, group->id);
    }
    return status;
}

bool matching_has_messages(const struct matching *matching, const struct message_group *group)
{
    for (const struct message *message = matching->messages; message; message = message->next)
        if (is_within(message->group.id, group))
            return true;
    return false;
}

void matching_end_all(struct matching *matching, coord_status status)
{
    for (int rank = 0; rank < matching->size; rank++) {
        struct partner *partner = &matching->partners[rank];
        packet_drop_all(&partner->outgoing);
        free(partner->arriving);
        partner->arriving = NULL;
    }
    while (matching->offers)
        drop_offer(matching, matching->offers);
    while (matching->messages)
        end(matching, matching->messages, status);
}

/* ---- Packets ---- */

static coord_status malformed(const struct matching *matching, int from)
{
    return fail(COORD_ERR_PROTOCOL, "rank %d got a malformed packet from rank %d", matching->rank, from);
}

coord_status matching_place(struct matching *matching, int from, struct packet *packet)
{
    const struct packet_header *header = &packet->header;
    struct partner *partner = &matching->partners[from];
    if (header->kind == PACKET_OFFER) {
        if (header->bytes > LARGEST_CARRIED || partner->offers > 2 * LIMIT_MESSAGES)
            return malformed(matching, from);
        if (!(partner->arriving = offer_new(from, header)))
            return fail_memory();
        packet->data = partner->arriving->data;
        return COORD_OK;
    }
    if (header->kind != PACKET_DATA)
        return header->bytes ? malformed(matching, from) : COORD_OK;
    const struct message *receive = find(matching, false, from, header->number);
    if (!receive || header->bytes != bytes_of(receive))
        return malformed(matching, from);
    packet->data = receive->buffer;
    return COORD_OK;
}

/* Whether a packet of the send is still queued, and so may borrow its buffer. */
static bool is_being_written(const struct partner *partner, const struct message *send)
{
    for (const struct packet *packet = partner->outgoing; packet; packet = packet->next)
        if (packet->header.number == send->number &&
            (packet->header.kind == PACKET_OFFER || packet->header.kind == PACKET_DATA))
            return true;
    return false;
}

/* A receiver answers a packet only once it has all of it: with ASK if it lacks the data, and otherwise with TAKEN. */
static bool answer_fits(const struct partner *partner, const struct message *send, enum packet_kind answer)
{
    bool lacks_data = send->state == MESSAGE_UNMATCHED && !send->carried && bytes_of(send) > 0;
    return answer == (lacks_data ? PACKET_ASK : PACKET_TAKEN) && !is_being_written(partner, send);
}

coord_status matching_take(struct matching *matching, int from, const struct packet_header *header)
{
    struct partner *partner = &matching->partners[from];
    if (header->kind == PACKET_GOODBYE)
        return matching_note_leaver(matching, from, header->group);
    if (header->kind == PACKET_OFFER) {
        struct offer *offer = partner->arriving;
        partner->arriving = NULL;
        return add_offer(matching, offer);
    }
    struct message *message = find(matching, header->kind != PACKET_DATA, from, header->number);
    if (!message || (message->sends && !answer_fits(partner, message, header->kind)))
        return malformed(matching, from);
    switch (header->kind) {
    case PACKET_ASK:
        message->state = MESSAGE_MOVING;
        return packet_queue(
            &partner->outgoing,
            &(struct packet_header){.kind = PACKET_DATA, .number = message->number, .bytes = bytes_of(message)},
            message->buffer);
    case PACKET_DATA:
        return finish_receive(matching, message);
    case PACKET_TAKEN:
        end(matching, message, COORD_OK);
        return COORD_OK;
    default:
        return malformed(matching, from);
    }
}
