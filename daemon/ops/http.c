/* Status comes from the core by the same requests that coordctl sends, so both show the same. */
#include "daemon/ops/http.h"

#include "daemon/base/system.h"
#include "daemon/ops/metrics.h"
#include "daemon/ops/page.h"
#include "proto/base/json.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/limits.h"

#include <event2/bufferevent.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <string.h>

enum {
    HEADERS_MAX = 16 << 10, /* room for the cookies that a browser sends to any port of a host */
    IDLE_TIMEOUT_S = 10,    /* for a client that neither sends nor reads */
    RETRY_US = 100000,      /* between attempts to accept when there is no room */
};

#define TEXT "text/plain; charset=utf-8"
#define CANNOT_STORE "the daemon cannot store its state; see its log"

/* An answer in the making. */
struct exchange {
    struct net *net;
    struct evkeyvalq query;
    struct evbuffer *body;
    int code;
    const char *type;
};

static void fail(struct exchange *exchange, int code, const char *message)
{
    exchange->code = code;
    exchange->type = TEXT;
    evbuffer_drain(exchange->body, evbuffer_get_length(exchange->body));
    evbuffer_add_printf(exchange->body, "%s\n", message);
}

static void serve_health(struct exchange *exchange)
{
    if (exchange->net->cannot_store)
        fail(exchange, HTTP_SERVUNAVAIL, CANNOT_STORE);
    else
        evbuffer_add_printf(exchange->body, "ok\n");
}

static void serve_metrics(struct exchange *exchange)
{
    metrics_write(exchange->net, exchange->body);
}

static int append(const char *text, size_t size, void *body)
{
    return evbuffer_add(body, text, size);
}

static void take_status(void *connection, const Wire__Reply *reply)
{
    struct exchange *exchange = connection;
    if (reply->error) {
        fail(exchange, reply->error->code == CODE_NO_JOB ? HTTP_NOTFOUND : HTTP_BADREQUEST, reply->error->message);
    } else if (reply->body_case == WIRE__REPLY__BODY_STATUS) {
        json_t *json = json_from_message(reply->status);
        if (!json || json_dump_callback(json, append, exchange->body, JSON_COMPACT))
            fail(exchange, HTTP_INTERNAL, "out of memory");
        json_decref(json);
    }
}

/* Empty if the query has none. */
static char *parameter(const struct exchange *exchange, const char *name)
{
    const char *value = evhttp_find_header(&exchange->query, name);
    return (char *)(value ? value : "");
}

static void serve_status(struct exchange *exchange)
{
    if (!exchange->net->core) {
        fail(exchange, HTTP_SERVUNAVAIL, CANNOT_STORE);
        return;
    }
    const char *job = evhttp_find_header(&exchange->query, "job");
    const char *page = evhttp_find_header(&exchange->query, "page");
    Wire__StatusRequest status = WIRE__STATUS_REQUEST__INIT;
    if (job && (!text_to_number(job, UINT64_MAX, &status.id) || !status.id))
        status.name = (char *)job;
    if (page && !text_to_number(page, UINT64_MAX, &status.page)) {
        fail(exchange, HTTP_BADREQUEST, "page must be the next_page of an earlier answer");
        return;
    }
    uint64_t newest = 0;
    if (*parameter(exchange, "newest") && !text_to_number(parameter(exchange, "newest"), UINT32_MAX, &newest)) {
        fail(exchange, HTTP_BADREQUEST, "newest must be a number of jobs");
        return;
    }
    status.newest = (uint32_t)newest;
    uint64_t brief = 0;
    if (*parameter(exchange, "brief") && !text_to_number(parameter(exchange, "brief"), 1, &brief)) {
        fail(exchange, HTTP_BADREQUEST, "brief must be 0 or 1");
        return;
    }
    status.brief = brief;
    Wire__JobSearch search = WIRE__JOB_SEARCH__INIT;
    search.name = parameter(exchange, "name");
    search.owner = parameter(exchange, "owner");
    search.state = parameter(exchange, "state");
    status.search = &search;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.version = PROTOCOL_VERSION;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.id = 1;
    request.body_case = WIRE__REQUEST__BODY_HELLO;
    request.hello = &hello;

    struct core *core = exchange->net->core;
    struct core_caller anyone = {.is_admin = exchange->net->config->http_shows_users_jobs};
    struct core_client *client = core_connect(core, CORE_NATIVE, &anyone, take_status, exchange);
    core_request(core, client, &request, daemon_now());
    request.body_case = WIRE__REQUEST__BODY_STATUS;
    request.status = &status;
    core_request(core, client, &request, daemon_now());
    core_disconnect(core, client, daemon_now());
}

static const struct route {
    const char *path, *type;
    void (*serve)(struct exchange *exchange);
} ROUTES[] = {
    {"/healthz", TEXT, serve_health},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", serve_metrics},
    {"/status.json", "application/json", serve_status},
};

static const struct route *find_route(const char *path)
{
    for (size_t i = 0; path && i < sizeof ROUTES / sizeof *ROUTES; i++)
        if (strcmp(path, ROUTES[i].path) == 0)
            return &ROUTES[i];
    return NULL;
}

static void on_request(struct evhttp_request *request, void *net)
{
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *query = evhttp_uri_get_query(uri);
    const struct route *route = find_route(evhttp_uri_get_path(uri));
    const struct page_file *file = page_find(evhttp_uri_get_path(uri));
    struct exchange exchange = {.net = net, .body = evhttp_request_get_output_buffer(request), .code = HTTP_OK};
    if (evhttp_parse_query_str(query ? query : "", &exchange.query)) {
        fail(&exchange, HTTP_BADREQUEST, "the query is malformed");
    } else if (file) {
        exchange.type = file->type;
        evbuffer_add(exchange.body, file->text, strlen(file->text));
    } else if (!route) {
        fail(&exchange, HTTP_NOTFOUND, "there are /, /healthz, /metrics and /status.json");
    } else {
        exchange.type = route->type;
        route->serve(&exchange);
    }
    evhttp_clear_headers(&exchange.query);
    /* libevent 2.1 would send the body. */
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        evbuffer_drain(exchange.body, evbuffer_get_length(exchange.body));

    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", exchange.type);
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Content-Security-Policy",
                      "default-src 'none'; connect-src 'self'; script-src 'self'; style-src 'self'; "
                      "base-uri 'none'; form-action 'none'");
    /* One answer for each connection: libevent would otherwise buffer pipelined requests without bound. */
    evhttp_add_header(headers, "Connection", "close");
    evhttp_send_reply(request, exchange.code, NULL, NULL);
}

/* Bounds what a client can make us hold while its answer is on the way. */
static struct bufferevent *new_stream(struct event_base *base, void *argument)
{
    (void)argument;
    struct bufferevent *stream = bufferevent_socket_new(base, -1, 0);
    if (stream)
        bufferevent_setwatermark(stream, EV_READ, 0, 2 * HEADERS_MAX);
    return stream;
}

static void on_resume(evutil_socket_t fd, short what, void *listener)
{
    (void)fd, (void)what;
    evconnlistener_enable(listener);
}

static void on_shortage(struct evconnlistener *listener, void *http)
{
    (void)http;
    if (!event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, on_resume, listener,
                         &(struct timeval){0, RETRY_US}))
        evconnlistener_disable(listener);
}

struct evhttp *http_serve(struct net *net, int fd)
{
    struct evhttp *http = evhttp_new(net->base);
    struct evconnlistener *listener = evconnlistener_new(net->base, NULL, NULL, LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!http || !listener || !evhttp_bind_listener(http, listener)) {
        if (listener)
            evconnlistener_free(listener);
        if (http)
            evhttp_free(http);
        return NULL;
    }
    evconnlistener_set_error_cb(listener, on_shortage);
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http, HEADERS_MAX);
    evhttp_set_max_body_size(http, 0);
    evhttp_set_timeout(http, IDLE_TIMEOUT_S);
    evhttp_set_bevcb(http, new_stream, NULL);
    evhttp_set_gencb(http, on_request, net);
    return http;
}
