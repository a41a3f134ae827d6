/* Moves one step's two messages at once, so that peers who send to each other never block each other. */
#include "client/collective/net.h"

#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/collective/narrow.h"
#include "client/collective/tuning.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    LOOK_AROUND_MS = 100, /* of sleep, between looks at the other links */
    GOODBYE_MS = 5000 /* a link is full only while its peer is reading our last message, unless that peer is frozen */
};

/* A message on its way out or in. */
struct transfer {
    struct link *link; /* NULL if there is none */
    struct signature signature;
    char *payload; /* holds the bytes from `start` to `end` of the message's payload */
    size_t start, end;
    size_t done; /* of the signature and the payload together */
};

struct net_run {
    struct net *net;
    const struct schedule *schedule;
    const char *input;
    char *buffer;
};

coord_status scratch_reserve(struct scratch *scratch, size_t size)
{
    if (scratch->data && size <= scratch->size)
        return COORD_OK;
    free(scratch->data);
    scratch->size = (size / 4096 + 1) * 4096;
    scratch->data = aligned_alloc(64, scratch->size);
    return scratch->data ? COORD_OK : fail_memory();
}

static bool is_short_of(const struct transfer *transfer, size_t payload)
{
    return transfer->link && transfer->done < sizeof transfer->signature + MIN(payload, transfer->end);
}

static bool is_pending(const struct transfer *transfer)
{
    return is_short_of(transfer, SIZE_MAX);
}

/* Moves what the socket will take or give now. False if the link has ended. */
static bool advance(struct transfer *transfer, bool sending)
{
    size_t header = MIN(transfer->done, sizeof transfer->signature), at = transfer->done - header;
    struct iovec parts[] = {{(char *)&transfer->signature + header, sizeof transfer->signature - header},
                            {transfer->payload + (at - transfer->start), MIN(transfer->end - at, TUNING.burst)}};
    ssize_t moved = sending ? link_send(transfer->link, parts, 2) : link_receive(transfer->link, parts, 2);
    if (moved < 0)
        return false;
    transfer->done += moved;
    return true;
}

static coord_status broken(const struct operation *operation, const struct link *link)
{
    char when[48];
    snprintf(when, sizeof when, " in operation %" PRIu64, operation->signature.number);
    return link_explain_end(link, when);
}

static coord_status push(const struct operation *operation, struct transfer *out, const struct transfer *in)
{
    struct link *link = out->link;
    if (advance(out, true))
        return COORD_OK;
    /* A peer that has left, or that disagrees, said so before it closed the link. */
    struct signature last;
    bool nothing_read = in->link != link || in->done == 0;
    if (nothing_read && link_receive(link, &(struct iovec){&last, sizeof last}, 1) == sizeof last &&
        operation_agree(operation, &last, link->rank) != COORD_OK)
        return operation_conflict(operation, &last, link->rank);
    return broken(operation, link);
}

static coord_status pull(const struct operation *operation, struct transfer *in)
{
    const struct link *link = in->link;
    if (!advance(in, false))
        return broken(operation, link);
    return in->done < sizeof in->signature ? COORD_OK : operation_agree(operation, &in->signature, link->rank);
}

/* Ranks that disagree on whether the call has hubs may each wait on a link that the other does not use. But then one of
 * them has a message from the other on another link; see schedule.h. */
static coord_status look_around(const struct net *net, const struct link *being_read)
{
    const struct operation *operation = net->operation;
    coord_status status = COORD_OK;
    for (int i = 0; i < net->count && status == COORD_OK; i++) {
        struct link *link = net->links[i].link;
        struct signature next;
        if (link != being_read && link_peek(link, &next, sizeof next) && next.number == operation->signature.number)
            status = operation_agree(operation, &next, link->rank);
    }
    return status;
}

static coord_status sleep_once(const struct net *net, const struct transfer *out, const struct transfer *in)
{
    struct operation *operation = net->operation;
    coord_status status = operation_may_sleep(operation);
    if (status == COORD_ERR_TIMEOUT)
        return operation_time_out(operation, (is_pending(in) ? in : out)->link->label);
    struct pollfd polls[] = {{.fd = alarm_fd(operation->alarm), .events = POLLIN},
                             {.fd = is_pending(out) ? out->link->fd : -1, .events = POLLOUT},
                             {.fd = is_pending(in) ? in->link->fd : -1, .events = POLLIN}};
    if (status == COORD_OK && poll(polls, 3, clock_left(MIN(operation->deadline, clock_ms() + LOOK_AROUND_MS))) <= 0)
        return look_around(net, in->link);
    return status;
}

/* Returns when `in` is full, and at least `due` bytes of the payload of `out` have been sent. */
static coord_status exchange(const struct net *net, struct transfer *out, struct transfer *in, size_t due)
{
    struct operation *operation = net->operation;
    coord_status status = alarm_is_raised(operation->alarm) ? alarm_interrupted() : COORD_OK;
    struct busy_wait busy = {0};
    while (status == COORD_OK && (is_short_of(out, due) || is_pending(in))) {
        size_t before = out->done + in->done;
        if (is_pending(out))
            status = push(operation, out, in);
        if (is_pending(in) && status == COORD_OK)
            status = pull(operation, in);
        busy.lacks_peer = !operation->all_have_come && in->link && !in->done;
        if (!busy.lacks_peer)
            stopwatch_note_arrival(&operation->stopwatch);
        if (out->done + in->done != before)
            busy = (struct busy_wait){0};
        else if (status == COORD_OK && !operation_busy_wait(operation, &busy))
            status = sleep_once(net, out, in);
    }
    return status;
}

/* It has no link if `node` is NOBODY. */
static struct transfer transfer_with(const struct net *net, int node, const char *payload, size_t bytes)
{
    struct transfer transfer = {.signature = net->operation->signature, .payload = (char *)payload, .end = bytes};
    for (int i = 0; i < net->count; i++)
        if (net->links[i].node == node)
            transfer.link = net->links[i].link;
    return transfer;
}

/* An empty message is sent only in the opening butterfly, for its signature. */
static struct transfer begin(const struct net_run *run, int node, const char *buffer, struct extent extent)
{
    size_t bytes = extent.end - extent.start;
    return transfer_with(run->net, bytes > 0 || !run->schedule->opened ? node : NOBODY, buffer + extent.start, bytes);
}

static coord_status take_step(void *context, const struct step *step)
{
    const struct net_run *run = context;
    struct net *net = run->net;
    /* A ring has data only after its opening butterfly. */
    bool has_data = step->send.end > step->send.start || step->receive.end > step->receive.start;
    net->operation->all_have_come |= run->schedule->algorithm == ALGORITHM_RING && has_data;
    struct transfer in = begin(run, step->from, run->buffer, step->receive);
    struct transfer out = begin(run, step->to, step->send_input ? run->input : run->buffer, step->send);
    if (!step->reduce || in.end == 0)
        return exchange(net, &out, &in, SIZE_MAX);

    char *target = in.payload;
    const char *ours = step->reduce_input ? run->input + step->receive.start : target;
    size_t size = in.end, piece = MIN(size, TUNING.arrival - TUNING.arrival % run->schedule->unit);
    bool ours_first = run->schedule->node < step->from;
    coord_status status = scratch_reserve(&net->arrivals, piece);
    in.payload = net->arrivals.data;
    for (; in.start < size && status == COORD_OK; in.start = in.end) {
        in.end = MIN(in.start + piece, size);
        /* The result may replace bytes that we are sending, so those must be out first. */
        status = exchange(net, &out, &in, in.end < size ? in.end : SIZE_MAX);
        const char *inputs[] = {ours_first ? ours + in.start : in.payload, ours_first ? in.payload : ours + in.start};
        if (status == COORD_OK)
            reduce(&net->operation->reduction, target + in.start, NULL, inputs, 2, in.end - in.start);
    }
    return status;
}

/* Takes a plain step between two scratch messages. */
static coord_status take_narrow_step(void *context, const struct step *step)
{
    const struct net_run *run = context;
    if (!narrow_applies_to_step(run->schedule, step))
        return take_step(context, step);
    struct net *net = run->net;
    struct step trade = {.to = step->to, .from = step->from, .send_input = true};
    trade.send.end = (step->send.end - step->send.start) / NARROW_RATIO;
    trade.receive.end = (step->receive.end - step->receive.start) / NARROW_RATIO;
    coord_status status = scratch_reserve(&net->narrowed, trade.send.end + trade.receive.end);
    if (status != COORD_OK)
        return status;
    struct narrow_buffers buffers = {run->input, run->buffer, net->narrowed.data, net->narrowed.data + trade.send.end};
    struct net_run messages = *run;
    messages.input = buffers.outgoing;
    messages.buffer = buffers.incoming;
    narrow_pack(step, &buffers);
    status = take_step(&messages, &trade);
    if (status == COORD_OK)
        narrow_unpack(step, &buffers, &net->operation->reduction);
    return status;
}

coord_status net_run(struct net *net, struct schedule *schedule, const char *input, char *buffer)
{
    struct net_run run = {.net = net, .schedule = schedule, .input = input};
    run.buffer = buffer;
    schedule->take = net->operation->narrows ? take_narrow_step : take_step;
    schedule->context = &run;
    coord_status status = schedule_run(schedule);
    schedule->context = NULL;
    schedule->opened = net->operation->all_have_come = true;
    return status;
}

coord_status net_send(struct net *net, int to, const char *data, size_t bytes)
{
    struct transfer out = transfer_with(net, to, data, bytes), none = {0};
    return exchange(net, &out, &none, SIZE_MAX);
}

coord_status net_receive(struct net *net, int from, char *data, size_t bytes)
{
    struct transfer in = transfer_with(net, from, data, bytes), none = {0};
    return exchange(net, &none, &in, SIZE_MAX);
}

coord_status net_trade(struct net *net, const struct step *step, const char *message, char **arrival, size_t *size)
{
    uint64_t ours = 0, theirs = 0;
    if (step->to != NOBODY)
        memcpy(&ours, message, sizeof ours);
    struct transfer out = transfer_with(net, step->to, message, ours);
    struct transfer in = transfer_with(net, step->from, (char *)&theirs, sizeof theirs);
    coord_status status = exchange(net, &out, &in, in.link ? 0 : SIZE_MAX);
    if (status != COORD_OK || !in.link)
        return status;
    *size = in.end = MAX(theirs, sizeof theirs);
    *arrival = malloc(*size);
    if (!*arrival)
        return fail_memory();
    in.start = sizeof theirs;
    in.payload = mempcpy(*arrival, &theirs, sizeof theirs);
    return exchange(net, &out, &in, SIZE_MAX);
}

/* The kernel goes on delivering after the socket is closed. It gives up only if the peer sends more, and a peer does
 * that only when it has all our payloads. */
void net_say_goodbye(struct net *net)
{
    int64_t deadline = clock_ms() + GOODBYE_MS;
    for (int i = 0; i < net->count; i++) {
        struct link *link = net->links[i].link;
        struct transfer out = {.link = link, .signature = net->operation->signature, .payload = ""};
        while (advance(&out, true) && is_pending(&out))
            if (alarm_poll(net->operation->alarm, link->fd, POLLOUT, deadline) != COORD_OK)
                break;
        shutdown(link->fd, SHUT_RDWR);
    }
}
