/* One process plays a crowd of workers, or of Vowpal Wabbit nodes, against a real daemon over TCP on loopback. The
 * daemon keeps its state in the working directory, on a real disk. Each figure is the median of fresh daemons.
 * coordinatord and coordctl are found on the PATH. With --key, the daemon requires one. */
#include "client/base/clock.h"
#include "proto/base/address.h"
#include "proto/base/tls.h"
#include "proto/coord.pb-c.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <err.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WORKERS = 10000,
    NODES = 4000,
    PER_HOST = 8,
    RUNS = 5,
    BEAT_SECONDS = 3,
    TIMEOUT_S = 20,
    DIALS_A_TURN = 16, /* between two looks at the daemon's answers */
};

static struct {
    pid_t pid;
    struct address tcp, vw;
    SSL_CTX *key; /* NULL for none */
} served;

static struct client {
    int fd;
    SSL *ssl;
} clients[WORKERS];

static void require(bool condition, const char *what)
{
    if (!condition)
        err(EXIT_FAILURE, "%s", what);
}

static double seconds(void)
{
    return (double)clock_ns() / 1e9;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double values[RUNS])
{
    qsort(values, RUNS, sizeof *values, by_value);
    return values[RUNS / 2];
}

static pid_t fork_child(void)
{
    pid_t pid = fork();
    require(pid >= 0, "fork");
    if (!pid)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

static void end_child(pid_t pid)
{
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

static struct address resolve(const char *text)
{
    struct address found[ADDRESS_CHOICES];
    char why[LIMIT_MESSAGE];
    require(address_resolve(text, found, why, sizeof why) > 0, text);
    return found[0];
}

static void start_daemon(void)
{
    char state[] = "state-XXXXXX";
    int log = open("log", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    require(log >= 0 && mkdtemp(state), "the working directory");
    if (!(served.pid = fork_child())) {
        dup2(log, STDERR_FILENO);
        execlp("coordinatord", "coordinatord", "--listen=127.0.0.1:0", "--vw-listen=127.0.0.1:0", "--socket=./socket",
               "--state-dir", state, served.key ? "--key-file=key" : NULL, NULL);
        err(EXIT_FAILURE, "coordinatord");
    }
    char line[LIMIT_MESSAGE] = "";
    char tcp[ADDRESS_TEXT];
    char vw[ADDRESS_TEXT];
    for (double start = seconds(); sscanf(line, "%*s %*s ready: listen=%127s vw_listen=%127s", tcp, vw) != 2;)
        require(usleep(1000) == 0 && pread(log, line, sizeof line - 1, 0) >= 0 && seconds() < start + TIMEOUT_S, line);
    close(log);
    served.tcp = resolve(tcp);
    served.vw = resolve(vw);
}

static void stop_daemon(int count)
{
    end_child(served.pid);
    for (int i = 0; i < count; i++) {
        struct linger no_time_wait = {1, 0};
        setsockopt(clients[i].fd, SOL_SOCKET, SO_LINGER, &no_time_wait, sizeof no_time_wait);
        close(clients[i].fd);
        SSL_free(clients[i].ssl);
        clients[i] = (struct client){0};
    }
}

static double daemon_cpu(void)
{
    clockid_t clock;
    struct timespec used = {0};
    require(!clock_getcpuclockid(served.pid, &clock) && !clock_gettime(clock, &used), "the daemon's clock");
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static double daemon_peak_mib(void)
{
    char line[LIMIT_MESSAGE];
    snprintf(line, sizeof line, "/proc/%d/status", served.pid);
    FILE *file = fopen(line, "re");
    require(file, line);
    while (fgets(line, sizeof line, file) && strncmp(line, "VmHWM:", strlen("VmHWM:")) != 0)
        continue;
    fclose(file);
    return strtod(line + strlen("VmHWM:"), NULL) / 1024;
}

/* Each simulated host has its own loopback address. */
static void dial(const struct address *address, int rank)
{
    struct sockaddr_in ours = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK + rank / PER_HOST)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(fd >= 0, "socket");
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){TIMEOUT_S, 0}, sizeof(struct timeval));
    require(!bind(fd, (struct sockaddr *)&ours, sizeof ours) &&
                !connect(fd, (const struct sockaddr *)&address->storage, address->length),
            "connect");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    clients[rank].fd = fd;
}

static void put(int rank, const void *bytes, size_t size)
{
    const struct client *client = &clients[rank];
    ssize_t count = client->ssl ? SSL_write(client->ssl, bytes, (int)size) : write(client->fd, bytes, size);
    require(count == (ssize_t)size, "send");
}

static void get(int rank, void *bytes, size_t size)
{
    const struct client *client = &clients[rank];
    for (char *at = bytes, *end = at + size; at < end;) {
        ssize_t count = client->ssl ? SSL_read(client->ssl, at, (int)(end - at)) : read(client->fd, at, end - at);
        require(count > 0, "receive");
        at += count;
    }
}

#define REQUEST(KIND, field, body) \
    &(Wire__Request) \
    { \
        PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor), .body_case = WIRE__REQUEST__BODY_##KIND, .field = (body) \
    }

static void put_request(int rank, uint64_t id, Wire__Request *request)
{
    size_t size = 0;
    request->id = id;
    uint8_t *frame = frame_pack(request, &size);
    put(rank, frame, size);
    free(frame);
}

static Wire__Reply *get_reply(int rank)
{
    static uint8_t bytes[LIMIT_FRAME];
    get(rank, bytes, FRAME_HEADER);
    size_t length = frame_length(bytes);
    get(rank, bytes, length);
    Wire__Reply *reply = frame_unpack(&wire__reply__descriptor, bytes, length);
    require(reply, "unpack");
    if (reply->error)
        errx(EXIT_FAILURE, "the daemon says: %s", reply->error->message);
    return reply;
}

static void put_join(int rank, int size)
{
    char host[ADDRESS_TEXT];
    char domain[ADDRESS_TEXT];
    char path[ADDRESS_TEXT];
    uint8_t token[TOKEN_SIZE] = {1};
    memcpy(token + 1, &rank, sizeof rank);
    snprintf(host, sizeof host, "worker-%04d.rack.example", rank / PER_HOST);
    snprintf(domain, sizeof domain, "%048d", rank / PER_HOST);
    snprintf(path, sizeof path, "coord-%032d", rank);
    Wire__JobRef job = WIRE__JOB_REF__INIT;
    job.name = "crowd";
    Wire__Identity identity = WIRE__IDENTITY__INIT;
    identity.token = (ProtobufCBinaryData){sizeof token, token};
    identity.host = host;
    identity.domain = domain;
    identity.pid = 1000 + rank;
    Wire__Endpoint endpoint = WIRE__ENDPOINT__INIT;
    endpoint.address = "192.0.2.100";
    endpoint.port = 1000 + rank;
    endpoint.socket = path;
    Wire__Join join = WIRE__JOIN__INIT;
    join.job = &job;
    join.identity = &identity;
    join.endpoint = &endpoint;
    join.rank = rank;
    join.size = size;
    join.timeout_ms = 1000 * TIMEOUT_S;
    put_request(rank, 2, REQUEST(JOIN, join, &join));
}

static void put_hello(int rank)
{
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.version = PROTOCOL_VERSION;
    put_request(rank, 1, REQUEST(HELLO, hello, &hello));
}

/* Takes a client's handshake up to its first message, which then waits in memory. */
static void prepare_handshake(struct client *client)
{
    client->ssl = SSL_new(served.key);
    require(client->ssl, "SSL_new");
    SSL_set_bio(client->ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    require(SSL_get_error(client->ssl, SSL_connect(client->ssl)) == SSL_ERROR_WANT_READ, "the handshake's start");
}

static void start_worker(int poller, int rank)
{
    struct client *client = &clients[rank];
    dial(&served.tcp, rank);
    if (client->ssl) {
        char *bytes;
        long size = BIO_get_mem_data(SSL_get_wbio(client->ssl), &bytes);
        require(write(client->fd, bytes, size) == size && SSL_set_fd(client->ssl, client->fd), "send");
    } else {
        put_hello(rank);
    }
    require(!epoll_ctl(poller, EPOLL_CTL_ADD, client->fd, &(struct epoll_event){EPOLLIN, {.u32 = rank}}), "epoll");
}

/* Acts on the daemon's next answer. True if that is the worker's placement. */
static bool advance_worker(int rank, int size)
{
    struct client *client = &clients[rank];
    if (client->ssl && !SSL_is_init_finished(client->ssl)) {
        require(SSL_connect(client->ssl) == 1, "the handshake");
        put_hello(rank);
        return false;
    }
    Wire__Reply *reply = get_reply(rank);
    if (reply->body_case == WIRE__REPLY__BODY_WELCOME)
        put_join(rank, size);
    bool is_placed = reply->body_case == WIRE__REPLY__BODY_STANDING && reply->standing->placement;
    require(!is_placed || reply->standing->placement->rank == (uint32_t)rank, "a wrong rank");
    frame_free(reply);
    return is_placed;
}

/* From the first connection until the last worker has read its placement. No worker waits for another. On machines of
 * their own, workers would all compute their first TLS message at once, so that alone is done ahead of the clock. */
static double form_workers(int size)
{
    static struct epoll_event ready[WORKERS];
    int poller = epoll_create1(EPOLL_CLOEXEC);
    for (int rank = 0; served.key && rank < size; rank++)
        prepare_handshake(&clients[rank]);
    double start = seconds();
    for (int started = 0, placed = 0; placed < size;) {
        for (int i = 0; i < DIALS_A_TURN && started < size; i++)
            start_worker(poller, started++);
        int count = epoll_wait(poller, ready, WORKERS, started < size ? 0 : 1000 * TIMEOUT_S);
        require(count > 0 || started < size, "no answer");
        for (int i = 0; i < count; i++) {
            int rank = (int)ready[i].data.u32;
            do
                placed += advance_worker(rank, size);
            while (clients[rank].ssl && SSL_pending(clients[rank].ssl));
        }
    }
    double time = seconds() - start;
    close(poller);
    return time;
}

/* Every worker reports once a second, evenly spread, which gives the daemon the fewest events for each wake-up. */
static _Noreturn void beat(void)
{
    Wire__Progress progress = WIRE__PROGRESS__INIT;
    progress.call = "allreduce";
    Wire__Heartbeat heartbeat = WIRE__HEARTBEAT__INIT;
    heartbeat.generation = 1;
    heartbeat.n_groups = 1;
    heartbeat.groups = (Wire__Progress *[]){&progress};
    prctl(PR_SET_TIMERSLACK, 1);
    for (int64_t start = clock_ns(), sent = 0;; sent++) {
        int64_t due = start + sent * (1000000000 / WORKERS);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){due / 1000000000, due % 1000000000}, NULL);
        progress.operations = 1 + sent / WORKERS * 100;
        put_request((int)(sent % WORKERS), 0, REQUEST(HEARTBEAT, heartbeat, &heartbeat));
    }
}

/* The whole command, from its start to its exit. */
static double time_status(const char *job)
{
    double times[RUNS];
    for (int run = 0; run < RUNS; run++) {
        double start = seconds();
        pid_t pid = fork_child();
        if (!pid) {
            dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
            execlp("coordctl", "coordctl", "status", "--address=./socket", job, NULL);
            err(EXIT_FAILURE, "coordctl");
        }
        int status;
        require(waitpid(pid, &status, 0) == pid && !status, "coordctl status");
        times[run] = seconds() - start;
    }
    return median(times);
}

static void measure_running_job(void)
{
    start_daemon();
    form_workers(WORKERS);
    pid_t beater = fork_child();
    if (!beater)
        beat();
    double cpu = daemon_cpu();
    sleep(BEAT_SECONDS);
    printf("| Their heartbeats, one a second each | %.0f%% of a core |\n", 100 * (daemon_cpu() - cpu) / BEAT_SECONDS);
    printf("| `coordctl status` meanwhile | %.0f ms |\n", 1000 * time_status(NULL));
    printf("| `coordctl status JOB`, with all its workers | %.0f ms |\n", 1000 * time_status("crowd"));
    printf("| The daemon's peak resident memory | %.0f MiB |\n", daemon_peak_mib());
    end_child(beater);
    stop_daemon(WORKERS);
}

/* From the first connection until the last node has read its parent's address. */
static double form_nodes(int size)
{
    double start = seconds();
    for (int rank = 0; rank < size; rank++) {
        dial(&served.vw, rank);
        put(rank, (uint64_t[]){1, size, rank}, 3 * sizeof(uint64_t));
    }
    int links = 0;
    for (int rank = 0; rank < size; rank++) {
        uint16_t answer[3]; /* accepted, in 32 bits; children */
        get(rank, answer, sizeof answer);
        links += answer[2];
        put(rank, &(uint16_t){htons(1000 + rank)}, sizeof(uint16_t));
    }
    for (int rank = 0; rank < size; rank++)
        get(rank, (uint8_t[6]){0}, 6);
    require(links == size - 1, "not a tree");
    return seconds() - start;
}

struct cost {
    double seconds, daemon_seconds;
};

static struct cost time_fresh(double (*form)(int size), int size)
{
    start_daemon();
    struct cost cost = {.seconds = form(size)};
    cost.daemon_seconds = daemon_cpu();
    stop_daemon(size);
    return cost;
}

static void measure_forming(void)
{
    double small[RUNS], large[RUNS], daemon[RUNS], ratio[RUNS];
    for (int run = 0; run < RUNS; run++) {
        small[run] = time_fresh(form_workers, WORKERS / 10).seconds;
        struct cost cost = time_fresh(form_workers, WORKERS);
        large[run] = cost.seconds;
        daemon[run] = cost.daemon_seconds;
        ratio[run] = large[run] / small[run];
    }
    printf("| %d workers form a job | %.3f s |\n", WORKERS / 10, median(small));
    printf("| %d workers form a job | %.3f s (%.1f times as long) |\n", WORKERS, median(large), median(ratio));
    printf("| The daemon's processor time for that | %.3f s |\n", median(daemon));
}

static void measure_nodes(void)
{
    double times[RUNS];
    for (int run = 0; run < RUNS; run++)
        times[run] = time_fresh(form_nodes, NODES).seconds;
    printf("| %d Vowpal Wabbit nodes get their tree | %.3f s |\n", NODES, median(times));
}

int main(int argc, char **argv)
{
    bool has_key = argc == 2 && strcmp(argv[1], "--key") == 0;
    if (argc > 1 && !has_key)
        errx(EXIT_FAILURE, "usage: crowd [--key]");
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    printf("\n| Load on the daemon | %s a key |\n| --- | --- |\n", has_key ? "With" : "Without");
    char why[LIMIT_MESSAGE];
    if (has_key)
        require(key_create("key", why, sizeof why) && (served.key = tls_context("key", false, why, sizeof why)), why);
    else
        measure_nodes();
    measure_forming();
    measure_running_job();
    return EXIT_SUCCESS;
}
