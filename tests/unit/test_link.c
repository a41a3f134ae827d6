/* Links admit members only, whatever else knocks; and the memory that passes over them cannot shrink. */
#include "client/base/clock.h"
#include "client/base/tcp.h"
#include "client/collective/tuning.h"
#include "client/link/connect.h"
#include "client/link/greeting.h"
#include "tests/support/check_team.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    LONG_MS = 150000,
    SILENCE_MS = 200,
    STRANGERS = 150 /* more than an acceptor keeps open at once */
};

struct end {
    struct link_listener *listener;
    struct link_endpoint endpoint;
    struct link_self self;
    struct link_peer peer;
    struct alarm *alarm;
    int64_t timeout_ms;
    pthread_t thread;
    coord_status status;
    char error[LIMIT_MESSAGE];
};

static struct end acceptor, dialler;

static void make_end(struct end *end, int rank, const char *address, bool local)
{
    *end = (struct end){.self = {.job = 7,
                                 .generation = 2,
                                 .rank = rank,
                                 .secret = "secret",
                                 .version = tuning_digest(&TUNING),
                                 .silence_ms = SILENCE_MS},
                        .peer = {.rank = !rank, .local = local, .dial = rank, .endpoint = acceptor.endpoint},
                        .timeout_ms = LONG_MS};
    snprintf(end->self.label, LINK_LABEL, "rank %d", rank);
    snprintf(end->peer.label, LINK_LABEL, "rank %d", !rank);
    require_ok(alarm_new(&end->alarm));
    require_ok(link_listen(address, 0, 0, &end->listener, &end->endpoint));
}

static void make_ends(const char *address, bool local)
{
    make_end(&acceptor, 0, address, local);
    make_end(&dialler, 1, address, local);
}

static void *connect_end(void *argument)
{
    struct end *end = argument;
    end->status = link_connect(end->listener, &end->self, &end->peer, 1, end->alarm, clock_ms() + end->timeout_ms);
    snprintf(end->error, sizeof end->error, "%s", coord_last_error());
    return NULL;
}

static void start_acceptor(void)
{
    require(pthread_create(&acceptor.thread, NULL, connect_end, &acceptor) == 0, "cannot start a thread");
}

static void dial_and_require_a_link(void)
{
    connect_end(&dialler);
    require(dialler.status == COORD_OK, "%s", dialler.error);
    pthread_join(acceptor.thread, NULL);
    require(acceptor.status == COORD_OK, "%s", acceptor.error);
    char byte = 0;
    ck_assert_int_eq(write(dialler.peer.link->fd, "x", 1), 1);
    require_ok(alarm_poll(acceptor.alarm, acceptor.peer.link->fd, POLLIN, clock_ms() + LONG_MS));
    ck_assert(read(acceptor.peer.link->fd, &byte, 1) == 1 && byte == 'x');
    ck_assert(fcntl(acceptor.peer.link->fd, F_GETFD) & fcntl(dialler.peer.link->fd, F_GETFD) & FD_CLOEXEC);
}

static int knock(bool local)
{
    struct address address;
    ck_assert(endpoint_address(&acceptor.endpoint, local, &address));
    int fd = socket(address.storage.ss_family, SOCK_STREAM, 0);
    require(fd >= 0 && connect(fd, (struct sockaddr *)&address.storage, address.length) == 0, "cannot knock");
    return fd;
}

START_TEST(strangers_do_no_harm)
{
    bool local = _i == 2;
    make_ends(_i == 1 ? "::1" : "127.0.0.1", local);
    int before = open_descriptors(), strangers[STRANGERS];
    start_acceptor();
    static const char noise[300] = "GET / HTTP/1.1\r\n\r\n";
    for (int i = 0; i < STRANGERS; i++) {
        strangers[i] = knock(local);
        send(strangers[i], noise, i % 10 ? i % 2 * 20 : (int)sizeof noise, MSG_NOSIGNAL);
    }
    dial_and_require_a_link();
    for (int i = 0; i < STRANGERS; i++)
        close(strangers[i]);
    ck_assert_int_eq(open_descriptors(), before + 2);
}
END_TEST

/* Plays the dialler by hand. Returns whether it was answered. */
static bool is_admitted(const struct link_self *self, const struct link_peer *peer, bool replay)
{
    struct handshake handshake;
    int fd = knock(false);
    ck_assert_int_eq(recv(fd, handshake.challenge, GREETING_NONCE, MSG_WAITALL), GREETING_NONCE);
    if (replay)
        ck_assert(greeting_challenge(&handshake, self));
    ck_assert(greeting_write(&handshake, self, peer));
    for (int i = 0; i < GREETING_SIZE; i++)
        ck_assert_int_eq(send(fd, handshake.greeting + i, 1, 0), 1);
    bool answered = recv(fd, handshake.answer, GREETING_PROOF, MSG_WAITALL) > 0;
    close(fd);
    return answered;
}

START_TEST(only_the_expected_member_is_admitted)
{
    make_ends("127.0.0.1", false);
    start_acceptor();
    for (int fault = 0; fault <= 7; fault++) {
        struct link_self self = dialler.self;
        struct link_peer peer = dialler.peer;
        self.job += fault == 0;
        self.generation -= fault == 1;
        self.rank += fault == 2;
        self.secret[LINK_SECRET - 1] ^= fault == 3;
        peer.rank += fault == 4;
        peer.channel += fault == 5;
        require(is_admitted(&self, &peer, fault == 6) == (fault == 7), "wrong verdict on case %d", fault);
    }
    pthread_join(acceptor.thread, NULL);
    ck_assert_int_eq(acceptor.status, COORD_OK);
}
END_TEST

static void *echo_the_proof(void *argument)
{
    (void)argument;
    struct handshake handshake = {0};
    require_ok(alarm_poll(acceptor.alarm, acceptor.listener->tcp, POLLIN, clock_ms() + LONG_MS));
    int fd = accept(acceptor.listener->tcp, NULL, NULL);
    send(fd, handshake.challenge, GREETING_NONCE, 0);
    recv(fd, handshake.greeting, GREETING_SIZE, MSG_WAITALL);
    require(!memmem(handshake.greeting, GREETING_SIZE, "secret", 6), "the secret was sent");
    send(fd, handshake.greeting + GREETING_SIZE - GREETING_PROOF, GREETING_PROOF, 0);
    close(fd);
    return NULL;
}

START_TEST(an_acceptor_must_prove_itself_too)
{
    make_ends("127.0.0.1", false);
    pthread_create(&acceptor.thread, NULL, echo_the_proof, NULL);
    connect_end(&dialler);
    pthread_join(acceptor.thread, NULL);
    ck_assert_int_eq(dialler.status, COORD_ERR_LINK);
    require_text(dialler.error, "not a member");
}
END_TEST

static void *accept_another_channel_first(void *argument)
{
    acceptor.timeout_ms = 30;
    acceptor.peer.channel = 1;
    connect_end(argument);
    require(acceptor.status == COORD_ERR_LINK, "the wrong channel was accepted");
    require_text(acceptor.error, "rank 1 cannot reach rank 0 at 127.0.0.1:");
    acceptor.timeout_ms = LONG_MS;
    acceptor.peer.channel = 0;
    return connect_end(argument);
}

START_TEST(a_dialler_that_is_ahead_waits)
{
    make_ends("127.0.0.1", false);
    pthread_create(&acceptor.thread, NULL, accept_another_channel_first, &acceptor);
    dial_and_require_a_link();
}
END_TEST

START_TEST(a_failure_names_both_ends_and_the_address)
{
    make_ends("127.0.0.1", false);
    char expected[128];
    snprintf(expected, sizeof expected, "rank 1 cannot reach rank 0 at 127.0.0.1:%u: %s", acceptor.endpoint.port,
             _i ? "Connection refused" : "no answer in time");
    if (_i)
        shutdown(acceptor.listener->tcp, SHUT_RDWR);
    else
        dialler.timeout_ms = 20;
    int before = open_descriptors();
    connect_end(&dialler);
    ck_assert_int_eq(dialler.status, COORD_ERR_LINK);
    require_text(dialler.error, expected);
    ck_assert_int_eq(open_descriptors(), before);
}
END_TEST

START_TEST(every_peer_is_tried_and_the_unreachable_are_marked)
{
    make_ends("127.0.0.1", false);
    struct end gone;
    make_end(&gone, 2, "127.0.0.1", false);
    link_listener_free(gone.listener);
    alarm_free(gone.alarm);
    struct link_peer peers[] = {{.rank = 2, .label = "rank 2", .dial = true, .endpoint = gone.endpoint},
                                dialler.peer,
                                {.rank = 3, .label = "rank 3"}};
    start_acceptor();
    ck_assert_int_eq(link_connect(dialler.listener, &dialler.self, peers, 2, dialler.alarm, clock_ms() + LONG_MS),
                     COORD_ERR_LINK);
    require_text(coord_last_error(), "rank 1 cannot reach rank 2 at 127.0.0.1:");
    ck_assert(peers[0].unreachable && !peers[1].unreachable && !peers[1].link);
    pthread_join(acceptor.thread, NULL);
    ck_assert_int_eq(acceptor.status, COORD_OK);

    ck_assert_int_eq(link_connect(dialler.listener, &dialler.self, peers, 3, dialler.alarm, clock_ms() + 20),
                     COORD_ERR_LINK);
    ck_assert(peers[0].unreachable && peers[1].unreachable && peers[2].unreachable);
}
END_TEST

START_TEST(a_lack_of_descriptors_blames_no_peer)
{
    make_ends("127.0.0.1", false);
    struct end *end = _i ? &dialler : &acceptor;
    knock(false);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    int lowest_free = dup(STDERR_FILENO);
    close(lowest_free);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest_free, files.rlim_max});
    connect_end(end);
    setrlimit(RLIMIT_NOFILE, &files);
    ck_assert_int_eq(end->status, COORD_ERR_SYSTEM);
    require_text(end->error, end->self.label);
    require_text(end->error, "Too many open files");
    ck_assert(!end->peer.unreachable);
}
END_TEST

START_TEST(each_number_of_the_tuning_is_agreed_on)
{
    make_ends("127.0.0.1", false);
    for (size_t i = 0; i < sizeof TUNING; i += sizeof(uint64_t)) {
        struct tuning changed = TUNING;
        ((uint8_t *)&changed)[i + 1] ^= 1;
        dialler.self.version = tuning_digest(&changed);
        start_acceptor();
        connect_end(&dialler);
        pthread_join(acceptor.thread, NULL);
        ck_assert(acceptor.status == COORD_ERR_MISMATCH && dialler.status == COORD_ERR_MISMATCH);
        require_text(acceptor.error, "rank 0 cannot work with rank 1: their versions differ");
        require_text(dialler.error, "rank 1 cannot work with rank 0: their versions differ");
    }
}
END_TEST

START_TEST(a_stranger_of_another_version_does_no_harm)
{
    make_ends("127.0.0.1", false);
    start_acceptor();
    struct link_self stranger = dialler.self;
    stranger.version++;
    stranger.secret[0]++;
    ck_assert(!is_admitted(&stranger, &dialler.peer, false));
    dial_and_require_a_link();
}
END_TEST

static ssize_t send_some(struct link *link)
{
    static char bytes[1 << 16];
    return link_send(link, &(struct iovec){bytes, sizeof bytes}, 1);
}

/* A write is cut short, unless that would leave only a few bytes for the next one. */
START_TEST(a_paced_link_is_written_in_bursts)
{
    enum {
        BURST = 10000
    };
    static const size_t sizes[][2] = {
        {1, 1}, {2047, 2047}, {2048, 2048}, {BURST + 100, BURST + 100}, {3 * BURST, BURST}};
    static char sent[3 * BURST], got[3 * BURST];
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (char)scramble(i);
    make_ends("127.0.0.1", false);
    start_acceptor();
    dial_and_require_a_link();
    struct link *link = dialler.peer.link;
    setsockopt(link->fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    ck_assert_uint_eq(tcp_burst(link->fd), SIZE_MAX);
    link->burst = BURST;
    size_t size = sizes[_i][0], taken = sizes[_i][1];
    ck_assert_int_eq(link_send(link, (struct iovec[]){{sent, 1}, {sent + 1, size - 1}}, 2), taken);
    for (size_t at = 0; at < taken;) {
        poll(&(struct pollfd){.fd = acceptor.peer.link->fd, .events = POLLIN}, 1, -1);
        ssize_t part =
            link_receive(acceptor.peer.link, (struct iovec[]){{got + at, 1}, {got + at + 1, taken - at - 1}}, 2);
        ck_assert_int_ge(part, 0);
        at += part;
    }
    ck_assert_mem_eq(got, sent, taken);
}
END_TEST

/* A send is the first to see the end, so the receive after it gets only an end of stream from the kernel. */
START_TEST(a_reset_is_told_from_a_close)
{
    bool reset = _i;
    make_ends("127.0.0.1", false);
    start_acceptor();
    dial_and_require_a_link();
    struct link *link = dialler.peer.link;
    setsockopt(acceptor.peer.link->fd, SOL_SOCKET, SO_LINGER, &(struct linger){reset, 0}, sizeof(struct linger));
    link_close(acceptor.peer.link);
    while (send_some(link) >= 0)
        continue;
    ck_assert_int_eq(link_receive(link, &(struct iovec){&(char){0}, 1}, 1), -1);
    ck_assert(link_was_closed_by_peer(link) == !reset);
    ck_assert_int_eq(link_explain_end(link, ""), COORD_ERR_LINK);
    ck_assert_str_eq(coord_last_error(), reset ? "the link between rank 0 and rank 1 was reset"
                                               : "the link between rank 0 and rank 1 broke: rank 0 closed it");
}
END_TEST

static bool falls_silent(const struct link *link, int64_t within_ms)
{
    int64_t deadline = clock_ms() + within_ms;
    while (!link_is_silent(link) && clock_left(deadline))
        poll(NULL, 0, 5);
    return link_is_silent(link);
}

static void drop_all_packets(const struct link *link)
{
    struct sock_fprog drop_all = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0)};
    ck_assert_int_eq(setsockopt(link->fd, SOL_SOCKET, SO_ATTACH_FILTER, &drop_all, sizeof drop_all), 0);
    setsockopt(link->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){0}, sizeof(int));
}

START_TEST(a_peer_that_has_closed_its_end_is_never_silent)
{
    make_ends("127.0.0.1", false);
    start_acceptor();
    dial_and_require_a_link();
    drop_all_packets(acceptor.peer.link);
    shutdown(acceptor.peer.link->fd, SHUT_WR);
    require_ok(alarm_poll(dialler.alarm, dialler.peer.link->fd, POLLRDHUP, clock_ms() + LONG_MS));
    send_some(dialler.peer.link);
    ck_assert(!falls_silent(dialler.peer.link, 1000)); /* two retransmissions take 600 ms */
}
END_TEST

/* The link is idle, has data on its way, or has filled the peer's window. */
START_TEST(only_a_host_that_does_not_answer_is_silent)
{
    make_ends("127.0.0.1", false);
    start_acceptor();
    dial_and_require_a_link();
    struct link *link = dialler.peer.link;
    while (_i == 2 && send_some(link) > 0)
        continue;
    ck_assert(!falls_silent(link, 3 * SILENCE_MS));

    drop_all_packets(acceptor.peer.link);
    if (_i == 1)
        send_some(link);
    ck_assert(falls_silent(link, LONG_MS));
    ck_assert_int_eq(link_explain_silence(link), COORD_ERR_LINK);
    require_text(coord_last_error(), "the link between rank 0 and rank 1");
}
END_TEST

START_TEST(the_alarm_ends_the_wait)
{
    make_ends("127.0.0.1", false);
    start_acceptor();
    alarm_raise(acceptor.alarm);
    pthread_join(acceptor.thread, NULL);
    ck_assert_int_eq(acceptor.status, COORD_ERR_INTERRUPTED);
}
END_TEST

START_TEST(ports_stay_in_their_range)
{
    make_ends("127.0.0.1", false);
    struct link_listener *listener;
    struct link_endpoint endpoint;
    uint16_t taken = acceptor.endpoint.port;
    ck_assert_int_eq(link_listen("127.0.0.1", taken, taken, &listener, &endpoint), COORD_ERR_SYSTEM);
    require_text(coord_last_error(), "COORD_PORTS");
    ck_assert_int_eq(link_listen("localhost", 0, 0, &listener, &endpoint), COORD_ERR_ARGUMENT);
    require_ok(link_listen("127.0.0.1", taken, UINT16_MAX, &listener, &endpoint));
    ck_assert_uint_gt(endpoint.port, taken);
    link_listener_free(listener);
    /* The same port is free on another address, so the first listener is no wider than it must be. */
    require_ok(link_listen("127.0.0.2", taken, taken, &listener, &endpoint));
    link_listener_free(listener);
}
END_TEST

START_TEST(shared_memory_is_sealed)
{
    make_ends("127.0.0.1", true);
    start_acceptor();
    dial_and_require_a_link();
    int made, got;
    void *ours, *theirs;
    require_ok(link_memory_new(4096, &made));
    require_ok(link_send_fd(acceptor.peer.link, made, acceptor.alarm, NO_DEADLINE));
    require_ok(link_receive_fd(dialler.peer.link, &got, dialler.alarm, NO_DEADLINE));
    require_ok(link_memory_map(made, 4096, &ours));
    require_ok(link_memory_map(got, 4096, &theirs));
    memcpy(ours, "shared", 7);
    ck_assert_str_eq(theirs, "shared");
    ck_assert_int_eq(ftruncate(got, 0), -1);
    ck_assert_int_eq(link_memory_map(got, 8192, &theirs), COORD_ERR_PROTOCOL);
    ck_assert_int_eq(link_memory_map(memfd_create("unsealed", 0), 0, &theirs), COORD_ERR_PROTOCOL);
    link_close(acceptor.peer.link);
    ck_assert_int_eq(link_receive_fd(dialler.peer.link, &got, dialler.alarm, NO_DEADLINE), COORD_ERR_LINK);
}
END_TEST

START_TEST(a_file_size_limit_raises_no_signal)
{
    int fd;
    ck_assert(link_can_share());
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20});
    ck_assert(!link_can_share());
    ck_assert_int_eq(link_memory_new(2 << 20, &fd), COORD_ERR_SYSTEM);
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("links");
    TCase *links = tcase_create("links");
    tcase_add_loop_test(links, strangers_do_no_harm, 0, 3);
    tcase_add_test(links, only_the_expected_member_is_admitted);
    tcase_add_test(links, an_acceptor_must_prove_itself_too);
    tcase_add_test(links, a_dialler_that_is_ahead_waits);
    tcase_add_loop_test(links, a_failure_names_both_ends_and_the_address, 0, 2);
    tcase_add_test(links, every_peer_is_tried_and_the_unreachable_are_marked);
    tcase_add_loop_test(links, a_lack_of_descriptors_blames_no_peer, 0, 2);
    tcase_add_test(links, each_number_of_the_tuning_is_agreed_on);
    tcase_add_test(links, a_stranger_of_another_version_does_no_harm);
    tcase_add_loop_test(links, a_paced_link_is_written_in_bursts, 0, 5);
    tcase_add_loop_test(links, a_reset_is_told_from_a_close, 0, 2);
    tcase_add_test(links, the_alarm_ends_the_wait);
    tcase_add_test(links, ports_stay_in_their_range);
    tcase_add_test(links, shared_memory_is_sealed);
    tcase_add_test(links, a_file_size_limit_raises_no_signal);
    suite_add_tcase(suite, links);
    TCase *silence = tcase_create("silence");
    tcase_set_tags(silence, "native"); /* qemu passes on only the first four bytes of TCP_INFO */
    tcase_add_loop_test(silence, only_a_host_that_does_not_answer_is_silent, 0, 3);
    tcase_add_test(silence, a_peer_that_has_closed_its_end_is_never_silent);
    suite_add_tcase(suite, silence);
    return suite;
}
