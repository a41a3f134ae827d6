/* Moves one step's two messages at once, so that peers who send to each other never block each other. */
#include "client/collective/net.h"

#include "client/base/clock.h"
#include "client/base/error.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

enum {
    GOODBYE_MS = 5000 /* a link is full only while its peer is reading our last message, unless that peer is frozen */
};

/* A message on its way out or in. */
struct transfer {
    const struct net_link *link; /* NULL once it is complete */
    struct signature signature;
    char *payload;
    size_t size; /* of the payload */
    size_t done; /* of both parts */
};

struct run {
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

/* Moves what the socket will take or give now. False, with errno set, if the link is broken. */
static bool advance(struct transfer *transfer, bool sending)
{
    size_t header = sizeof transfer->signature, done = transfer->done;
    struct iovec parts[2] = {{NULL, 0}, {transfer->payload, transfer->size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    if (done < header)
        parts[0] = (struct iovec){(char *)&transfer->signature + done, header - done};
    else
        parts[1] = (struct iovec){transfer->payload + (done - header), transfer->size - (done - header)};
    int fd = transfer->link->fd;
    ssize_t moved = sending ? sendmsg(fd, &message, MSG_NOSIGNAL) : recvmsg(fd, &message, 0);
    if (moved < 0)
        return errno == EAGAIN || errno == EINTR;
    if (moved == 0) {
        errno = ECONNRESET;
        return false;
    }
    transfer->done += moved;
    if (transfer->done == header + transfer->size)
        transfer->link = NULL;
    return true;
}

static coord_status broken(const struct operation *operation, const struct net_link *link)
{
    return fail(COORD_ERR_LINK, "the link between rank %d and %s broke in operation %" PRIu64 ": %m",
                operation->job_rank, link->label, operation->signature.number);
}

static coord_status push(const struct operation *operation, struct transfer *out, const struct transfer *in)
{
    if (advance(out, true))
        return COORD_OK;
    /* A peer that has left, or that disagrees, said so before it closed the link. */
    int error = errno;
    struct signature last;
    bool between_messages = in->link != out->link || in->done == 0;
    if (between_messages && recv(out->link->fd, &last, sizeof last, 0) == sizeof last &&
        operation_agree(operation, &last, out->link->job_rank) != COORD_OK)
        return operation_conflict(operation, &last, out->link->job_rank);
    errno = error;
    return broken(operation, out->link);
}

static coord_status pull(const struct operation *operation, struct transfer *in)
{
    const struct net_link *link = in->link;
    if (!advance(in, false))
        return broken(operation, link);
    return in->done < sizeof in->signature ? COORD_OK : operation_agree(operation, &in->signature, link->job_rank);
}

static coord_status doze(struct operation *operation, const struct transfer *out, const struct transfer *in)
{
    coord_status status = operation_may_sleep(operation);
    if (status == COORD_ERR_TIMEOUT)
        return operation_time_out(operation, (in->link ? in->link : out->link)->label);
    struct pollfd polls[] = {{.fd = alarm_fd(operation->alarm), .events = POLLIN},
                             {.fd = out->link ? out->link->fd : -1, .events = POLLOUT},
                             {.fd = in->link ? in->link->fd : -1, .events = POLLIN}};
    if (status == COORD_OK)
        poll(polls, 3, clock_left(operation->deadline));
    return status;
}

static coord_status exchange(struct operation *operation, struct transfer *out, struct transfer *in)
{
    coord_status status = alarm_is_raised(operation->alarm) ? alarm_interrupted() : COORD_OK;
    struct patience patience = {0};
    while (status == COORD_OK && (out->link || in->link)) {
        size_t before = out->done + in->done;
        if (out->link)
            status = push(operation, out, in);
        if (in->link && status == COORD_OK)
            status = pull(operation, in);
        if (out->done + in->done != before)
            patience = (struct patience){0};
        else if (status == COORD_OK && !operation_linger(operation, &patience))
            status = doze(operation, out, in);
    }
    return status;
}

static const struct net_link *link_to(const struct net *net, int node)
{
    for (int i = 0; i < net->count; i++)
        if (net->links[i].node == node)
            return &net->links[i];
    return NULL;
}

static coord_status take_step(void *context, const struct step *step)
{
    const struct run *run = context;
    struct net *net = run->net;
    char *target = run->buffer + step->receive.start;
    struct transfer in = {
        .link = link_to(net, step->from), .payload = target, .size = step->receive.end - step->receive.start};
    struct transfer out = {.link = link_to(net, step->to),
                           .signature = net->operation->signature,
                           .payload = (step->send_input ? (char *)run->input : run->buffer) + step->send.start,
                           .size = step->send.end - step->send.start};
    /* Once all are known to agree, an empty message would only hold its sender's stream back. */
    in.link = in.size > 0 || !run->schedule->opened ? in.link : NULL;
    out.link = out.size > 0 || !run->schedule->opened ? out.link : NULL;
    if (!step->reduce)
        return exchange(net->operation, &out, &in);

    coord_status status = scratch_reserve(&net->arrivals, in.size);
    in.payload = net->arrivals.data;
    if (status == COORD_OK)
        status = exchange(net->operation, &out, &in);
    const char *ours = step->reduce_input ? run->input + step->receive.start : target;
    bool we_lead = run->schedule->node < step->from;
    const char *inputs[] = {we_lead ? ours : in.payload, we_lead ? in.payload : ours};
    if (status == COORD_OK)
        reduce(&net->operation->reduction, target, NULL, inputs, 2, in.size);
    return status;
}

coord_status net_run(struct net *net, struct schedule *schedule, const char *input, char *buffer)
{
    struct run run = {.net = net, .schedule = schedule, .input = input};
    run.buffer = buffer;
    schedule->take = take_step;
    schedule->context = &run;
    coord_status status = schedule_run(schedule);
    schedule->context = NULL;
    schedule->opened = true;
    return status;
}

/* The kernel goes on delivering after the socket is closed. It gives up only if the peer sends more, and a peer does
 * that only when it has all our payloads. */
void net_say_goodbye(struct net *net)
{
    int64_t deadline = clock_ms() + GOODBYE_MS;
    for (const struct net_link *link = net->links; link < net->links + net->count; link++) {
        struct transfer out = {.link = link, .signature = net->operation->signature};
        while (advance(&out, true) && out.link)
            if (alarm_poll(net->operation->alarm, link->fd, POLLOUT, deadline) != COORD_OK)
                break;
        shutdown(link->fd, SHUT_RDWR);
    }
}
