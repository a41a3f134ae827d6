#include "client/coordctl/part.h"

#include "client/base/clock.h"
#include "client/coordctl/create.h"
#include "client/worker/advertise.h"
#include "proto/frame.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

enum {
    ASK_AGAIN_MS = 200 /* while the daemon finds out whether another launcher has died */
};

static bool is_loopback(const char *numeric)
{
    return !strncmp(numeric, "127.", strlen("127.")) || !strcmp(numeric, "::1");
}

static coord_status make_offer(struct session *session, uint32_t count, uint32_t port, struct offer *offer)
{
    struct settings *settings = &offer->settings;
    coord_status status = settings_network(&(coord_options)COORD_OPTIONS_INIT, settings);
    if (status || (status = settings_join_timeout(0, &settings->join_timeout_ms)))
        return status;
    if (getrandom(offer->token, TOKEN_SIZE, 0) != TOKEN_SIZE)
        return fail(COORD_ERR_SYSTEM, "cannot get random bytes: %m");
    advertise_choose(settings, session, offer->address);
    Wire__Part *part = &offer->part;
    wire__part__init(part);
    part->token = (ProtobufCBinaryData){TOKEN_SIZE, offer->token};
    part->host = settings->host;
    part->count = count;
    part->address = offer->address;
    part->on_loopback = is_loopback(offer->address);
    part->port = port;
    part->timeout_ms = (uint64_t)settings->join_timeout_ms;
    return COORD_OK;
}

static coord_status send_offer(struct invocation *invocation, Wire__Part *part, Wire__Reply **reply)
{
    Wire__Launch launch = WIRE__LAUNCH__INIT;
    launch.spec = invocation->spec;
    launch.part = part;
    Wire__Request request = CTL_REQUEST(LAUNCH, launch, &launch);
    for (int64_t start = clock_ms();; launch.waited_ms = (uint64_t)(clock_ms() - start)) {
        coord_status status = ctl_call(invocation, &request, WIRE__REPLY__BODY_STANDING, reply);
        if (status == COORD_ERR_PROTOCOL && strstr(coord_last_error(), "does not know that request"))
            return fail(COORD_ERR_REFUSED, "the daemon is too old for a run on several hosts: upgrade the one at %s",
                        invocation->address);
        if (status || !(*reply)->standing->ask_again)
            return status;
        frame_free(*reply);
        *reply = NULL;
        if (launch.waited_ms >= part->timeout_ms)
            return fail(COORD_ERR_TIMEOUT, "job %s had no room for this host's workers within the join timeout",
                        invocation->spec->name);
        poll(NULL, 0, ASK_AGAIN_MS);
    }
}

coord_status part_take(struct invocation *invocation, uint32_t count, uint32_t port, struct offer *offer,
                       Wire__JobRef *job)
{
    struct listing *listing = NULL;
    Wire__Reply *reply = NULL;
    coord_status status = make_offer(invocation->session, count, port, offer);
    if (!status && !(status = ctl_list_input(invocation, &listing)))
        status = send_offer(invocation, &offer->part, &reply);
    if (!status)
        ctl_refer_to(reply->standing, job);
    if (!status && listing && reply->standing->send_files)
        status = ctl_send_listing(invocation, listing, job);
    frame_free(reply);
    listing_free(listing);
    return status;
}

void part_keep(struct session *session, struct offer *offer, Wire__JobRef *job)
{
    Wire__Launch launch = WIRE__LAUNCH__INIT;
    launch.part = &offer->part;
    launch.job = job;
    session_post(session, &(Wire__Request)CTL_REQUEST(LAUNCH, launch, &launch), true);
}
