/* The daemon's end of TLS against OpenSSL's client, through memory. */
#include "daemon/net/tls_records.h"
#include "daemon/net/tls_stream.h"
#include "tests/support/check_team.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static const char *const SUITES[] = {"TLS_AES_128_GCM_SHA256", "TLS_CHACHA20_POLY1305_SHA256"};

static SSL_CTX *server_context, *client_context, *stranger_context;
static SSL *client;
static struct tls_stream *stream;
static struct evbuffer *heard, *wire; /* what the stream has decrypted, and what it has for the client */
static uint8_t client_secret[TLS_SECRET];

static void note_client_secret(const SSL *ssl, const char *line)
{
    (void)ssl;
    if (strstr(line, "CLIENT_TRAFFIC_SECRET_0"))
        OPENSSL_hexstr2buf_ex(client_secret, sizeof client_secret, NULL, strrchr(line, ' ') + 1, '\0');
}

static void set_up(void)
{
    char directory[] = "/tmp/test_tls-XXXXXX";
    char why[1024] = "";
    require(mkdtemp(directory) && chdir(directory) == 0, "no directory");
    require(key_create("cluster", why, sizeof why) && key_create("other", why, sizeof why) &&
                key_create_for_user("alice", "alice", "cluster", why, sizeof why),
            "%s", why);
    server_context = tls_context("cluster", true, why, sizeof why);
    client_context = tls_context("alice", false, why, sizeof why);
    stranger_context = tls_context("other", false, why, sizeof why);
    require(server_context && client_context && stranger_context, "%s", why);
    require(!unlink("cluster") && !unlink("other") && !unlink("alice") && !chdir("/") && !rmdir(directory), "clean-up");
    SSL_CTX_set_keylog_callback(client_context, note_client_secret);
    heard = evbuffer_new();
    wire = evbuffer_new();
}

static void begin(SSL_CTX *context)
{
    SSL_free(client);
    tls_stream_free(stream);
    evbuffer_drain(heard, SIZE_MAX);
    evbuffer_drain(wire, SIZE_MAX);
    client = SSL_new(context);
    SSL_set_bio(client, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    stream = tls_stream_new(server_context);
}

static enum tls_state feed(const uint8_t *bytes, size_t size)
{
    return tls_stream_receive(stream, bytes, size, heard, wire);
}

static size_t take_from_client(uint8_t *bytes, size_t room)
{
    size_t size;
    return BIO_read_ex(SSL_get_wbio(client), bytes, room, &size) ? size : 0;
}

/* All that the client has written, in pieces of at most `piece` bytes. */
static enum tls_state to_daemon(size_t piece)
{
    static uint8_t bytes[1 << 16];
    enum tls_state state = TLS_GOING;
    for (size_t size; (size = take_from_client(bytes, MIN(piece, sizeof bytes)));)
        state = feed(bytes, size);
    return state;
}

static void to_client(void)
{
    BIO_write(SSL_get_rbio(client), evbuffer_pullup(wire, -1), (int)evbuffer_get_length(wire));
    evbuffer_drain(wire, SIZE_MAX);
}

/* Leaves the client's last message of the handshake unsent. */
static void shake_hands_on_the_client(size_t piece)
{
    SSL_connect(client);
    ck_assert_int_eq(to_daemon(piece), TLS_GOING);
    to_client();
    ck_assert_int_eq(SSL_connect(client), 1);
}

static void shake_hands(void)
{
    shake_hands_on_the_client(SIZE_MAX);
    ck_assert_int_eq(to_daemon(SIZE_MAX), TLS_GOING);
}

static void client_says(const void *bytes, size_t size)
{
    for (size_t sent = 0, count; sent < size; sent += count)
        require(SSL_write_ex(client, (const char *)bytes + sent, size - sent, &count), "the client cannot write");
}

static void require_heard(const void *bytes, size_t size)
{
    require(evbuffer_get_length(heard) == size && (!size || memcmp(evbuffer_pullup(heard, -1), bytes, size) == 0),
            "the daemon heard %zu bytes, not the %zu that were said", evbuffer_get_length(heard), size);
}

/* The client says `size` bytes, and the daemon says them back. */
static void echo(size_t size, size_t piece)
{
    uint8_t *said = malloc(size), *answer = malloc(size);
    for (size_t i = 0; i < size; i++)
        said[i] = i + 1 < size ? (uint8_t)scramble(i) : 0; /* the last is like padding */
    client_says(said, size);
    ck_assert_int_eq(to_daemon(piece), TLS_GOING);
    require_heard(said, size);
    require(tls_stream_send(stream, heard, wire), "the daemon cannot send");
    to_client();
    for (size_t got = 0, count; got < size; got += count)
        require(SSL_read_ex(client, answer + got, size - got, &count), "the client cannot read byte %zu", got);
    require(memcmp(said, answer, size) == 0, "the answer differs");
    free(said);
    free(answer);
}

START_TEST(bytes_pass_however_they_are_cut)
{
    const size_t pieces[] = {1, 7, 1448, SIZE_MAX}, sizes[] = {1, 16383, 16384, 16385, 100000};
    for (int i = 0; i < COUNT(pieces); i++) {
        begin(client_context);
        SSL_set_ciphersuites(client, SUITES[_i]);
        shake_hands_on_the_client(pieces[i]);
        ck_assert_str_eq(SSL_get_cipher_name(client), SUITES[_i]);
        for (int j = 0; j < (pieces[i] > 1 ? COUNT(sizes) : 1); j++)
            echo(sizes[j], pieces[i]);
        ck_assert_str_eq(tls_stream_user(stream), "alice");
    }
    for (int record = 0; record < 300; record++) /* the count outgrows a byte */
        echo(3, SIZE_MAX);
}
END_TEST

START_TEST(a_client_may_pad_and_ask_for_short_records)
{
    begin(client_context);
    SSL_set_block_padding(client, 256);
    SSL_set_tlsext_max_fragment_length(client, TLSEXT_max_fragment_length_1024);
    shake_hands();
    echo(1, SIZE_MAX);
    echo(5000, SIZE_MAX);
}
END_TEST

START_TEST(a_client_may_ask_for_another_group)
{
    begin(client_context);
    SSL_set1_groups_list(client, "P-521:P-256");
    SSL_connect(client);
    ck_assert_int_eq(to_daemon(SIZE_MAX), TLS_GOING);
    to_client();
    shake_hands();
    echo(10, SIZE_MAX);
    ck_assert_int_eq(SSL_get_negotiated_group(client), NID_X9_62_prime256v1);
}
END_TEST

START_TEST(a_client_may_change_keys)
{
    begin(client_context);
    SSL_set_ciphersuites(client, SUITES[_i]);
    shake_hands();
    for (int change = 0; change < 4; change++) {
        bool is_mutual = change % 2;
        require(SSL_key_update(client, is_mutual ? SSL_KEY_UPDATE_REQUESTED : SSL_KEY_UPDATE_NOT_REQUESTED), "update");
        uint64_t before = BIO_number_written(SSL_get_rbio(client));
        echo(10, SIZE_MAX);
        size_t key_update = is_mutual ? TLS_OVERHEAD + 5 : 0;
        ck_assert_uint_eq(BIO_number_written(SSL_get_rbio(client)) - before, key_update + TLS_OVERHEAD + 10);
    }
}
END_TEST

START_TEST(every_connection_has_keys_from_a_fresh_exchange)
{
    EVP_PKEY *shares[2] = {0};
    for (int i = 0; i < 2; i++) {
        begin(client_context);
        SSL_set_options(client, SSL_OP_ALLOW_NO_DHE_KEX);
        shake_hands();
        require(SSL_get_peer_tmp_key(client, &shares[i]), "the key alone was used");
    }
    ck_assert_int_eq(EVP_PKEY_eq(shares[0], shares[1]), 0);
    EVP_PKEY_free(shares[0]);
    EVP_PKEY_free(shares[1]);
}
END_TEST

START_TEST(a_wrong_key_is_told_so)
{
    begin(stranger_context);
    SSL_connect(client);
    ck_assert_int_eq(to_daemon(SIZE_MAX), TLS_FAILED);
    to_client();
    ck_assert_int_eq(SSL_get_error(client, SSL_connect(client)), SSL_ERROR_SSL);
    evbuffer_add(heard, "secret", 6);
    ck_assert(!tls_stream_send(stream, heard, wire));
    ck_assert_uint_eq(evbuffer_get_length(wire), 0);
}
END_TEST

START_TEST(nothing_is_heard_from_a_client_that_skips_its_proof)
{
    begin(client_context);
    shake_hands_on_the_client(SIZE_MAX);
    ck_assert_int_eq(BIO_reset(SSL_get_wbio(client)), 1);
    client_says("hello", 5);
    ck_assert_int_eq(to_daemon(SIZE_MAX), TLS_FAILED);
    require_heard("", 0);
}
END_TEST

START_TEST(a_record_with_any_byte_changed_ends_the_stream)
{
    for (size_t at = 0; at < TLS_OVERHEAD + 5; at++) {
        begin(client_context);
        SSL_set_ciphersuites(client, SUITES[_i]);
        shake_hands();
        client_says("hello", 5);
        uint8_t record[64], changed[512] = {0}; /* with room for a longer length */
        size_t size = take_from_client(record, sizeof record);
        memcpy(changed, record, size);
        changed[at] ^= 1;
        ck_assert_int_eq(feed(changed, sizeof changed), TLS_FAILED);
        ck_assert_int_eq(feed(record, size), TLS_FAILED);
        require_heard("", 0);
    }
}
END_TEST

START_TEST(a_record_that_is_repeated_or_left_out_ends_the_stream)
{
    begin(client_context);
    shake_hands();
    uint8_t records[3][TLS_OVERHEAD + 1];
    for (int i = 0; i < 3; i++) {
        client_says(&"abc"[i], 1);
        take_from_client(records[i], sizeof records[i]);
    }
    ck_assert_int_eq(feed(records[0], sizeof records[0]), TLS_GOING);
    ck_assert_int_eq(feed(records[_i ? 2 : 0], sizeof records[0]), TLS_FAILED);
    require_heard("a", 1);
}
END_TEST

START_TEST(an_impossible_header_is_refused_at_once)
{
    const uint8_t headers[][TLS_HEADER] = {{23, 3, 3, 0, 0}, {23, 3, 3, 0, 16}, {23, 3, 3, 64, 18}, {21, 3, 3, 0, 32}};
    for (int i = 0; i < COUNT(headers); i++) {
        begin(client_context);
        shake_hands();
        ck_assert_int_eq(feed(headers[i], TLS_HEADER), TLS_FAILED);
    }
}
END_TEST

static const struct odd_record {
    uint8_t type, bytes[6], size;
    enum tls_state expected;
} ODD_RECORDS[] = {
    {SSL3_RT_APPLICATION_DATA, {0}, 0, TLS_GOING},
    {0, {0}, 6, TLS_FAILED}, /* all padding */
    {SSL3_RT_CHANGE_CIPHER_SPEC, {1}, 1, TLS_FAILED},
    {SSL3_RT_HANDSHAKE, {0}, 0, TLS_FAILED},
    {SSL3_RT_HANDSHAKE, {SSL3_MT_CLIENT_HELLO, 0, 0, 1, 0}, 5, TLS_FAILED},
    {SSL3_RT_HANDSHAKE, {SSL3_MT_KEY_UPDATE, 0, 0, 1, 2}, 5, TLS_FAILED},
    {SSL3_RT_HANDSHAKE, {SSL3_MT_KEY_UPDATE, 0, 0, 1, 0, 0}, 6, TLS_FAILED},
};

START_TEST(odd_records_under_the_right_key_say_nothing)
{
    const struct odd_record *odd = &ODD_RECORDS[_i];
    begin(client_context);
    shake_hands();
    struct tls_direction sending;
    uint8_t record[TLS_OVERHEAD + sizeof odd->bytes];
    memcpy(record + TLS_HEADER, odd->bytes, odd->size);
    ck_assert(tls_direction_start(&sending, EVP_aes_128_gcm(), client_secret));
    ck_assert(tls_record_seal(&sending, record, odd->type, odd->size));
    ck_assert_int_eq(feed(record, TLS_OVERHEAD + odd->size), odd->expected);
    require_heard("", 0);
}
END_TEST

START_TEST(what_comes_before_the_end_is_heard)
{
    begin(client_context);
    shake_hands_on_the_client(SIZE_MAX);
    client_says("goodbye", 7);
    SSL_shutdown(client);
    ck_assert_int_eq(to_daemon(SIZE_MAX), TLS_CLOSED);
    require_heard("goodbye", 7);
    ck_assert(tls_stream_send(stream, heard, wire));
}
END_TEST

#ifndef __SANITIZE_ADDRESS__ /* its allocator keeps no such count */
/* Over many streams, since malloc counts as in use the few blocks that it keeps at hand. */
static size_t memory_of_a_stream(size_t bytes_under_way)
{
    static const uint8_t longest[TLS_OVERHEAD + TLS_LONGEST_CONTENT] = {23, 3, 3, 64, 17};
    struct tls_stream *streams[200];
    for (int i = 0; i < COUNT(streams); i++) {
        begin(client_context);
        shake_hands();
        echo(20000, SIZE_MAX);
        ck_assert_int_eq(feed(longest, bytes_under_way), TLS_GOING);
        streams[i] = stream;
        stream = NULL;
    }
    size_t with_streams = mallinfo2().uordblks;
    for (int i = 0; i < COUNT(streams); i++)
        tls_stream_free(streams[i]);
    return (with_streams - mallinfo2().uordblks) / COUNT(streams);
}

START_TEST(a_stream_holds_no_more_than_its_charge)
{
    ck_assert_uint_le(memory_of_a_stream(0), 512);
    size_t most = memory_of_a_stream(TLS_OVERHEAD + TLS_LONGEST_CONTENT - 1);
    ck_assert_uint_gt(most, TLS_LONGEST_CONTENT);
    ck_assert_uint_le(most, TLS_STREAM_MEMORY);
}
END_TEST
#endif

Suite *suite(void)
{
    Suite *suite = suite_create("tls");
    TCase *tls = tcase_create("tls");
    tcase_add_checked_fixture(tls, set_up, NULL);
    tcase_add_loop_test(tls, bytes_pass_however_they_are_cut, 0, COUNT(SUITES));
    tcase_add_test(tls, a_client_may_pad_and_ask_for_short_records);
    tcase_add_test(tls, a_client_may_ask_for_another_group);
    tcase_add_loop_test(tls, a_client_may_change_keys, 0, COUNT(SUITES));
    tcase_add_test(tls, every_connection_has_keys_from_a_fresh_exchange);
    tcase_add_test(tls, a_wrong_key_is_told_so);
    tcase_add_test(tls, nothing_is_heard_from_a_client_that_skips_its_proof);
    tcase_add_loop_test(tls, a_record_with_any_byte_changed_ends_the_stream, 0, COUNT(SUITES));
    tcase_add_loop_test(tls, a_record_that_is_repeated_or_left_out_ends_the_stream, 0, 2);
    tcase_add_test(tls, an_impossible_header_is_refused_at_once);
    tcase_add_loop_test(tls, odd_records_under_the_right_key_say_nothing, 0, COUNT(ODD_RECORDS));
    tcase_add_test(tls, what_comes_before_the_end_is_heard);
#ifndef __SANITIZE_ADDRESS__
    tcase_add_test(tls, a_stream_holds_no_more_than_its_charge);
#endif
    suite_add_tcase(suite, tls);
    return suite;
}
