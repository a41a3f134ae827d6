/* Which answers a send accepts from its receiver. */
#include "client/message/matching.h"
#include "tests/support/check_team.h"

enum {
    SMALL = 8,
    LARGE = 1 << 20
};

/* In `steps`, w writes out all that is queued, and a and t are the arrival of ASK and TAKEN. The last step is judged.
 */
static const struct {
    size_t bytes;
    const char *steps;
    bool fits;
} cases[] = {
    {SMALL, "wt", true},   {SMALL, "t", false}, {SMALL, "wa", false}, {0, "wt", true},       {0, "wa", false},
    {LARGE, "wawt", true}, {LARGE, "a", false}, {LARGE, "wt", false}, {LARGE, "wat", false}, {LARGE, "wawa", false},
};

static void note_end(struct message *message, coord_status status)
{
    *(bool *)message->context = status == COORD_OK;
}

START_TEST(a_send_takes_only_the_answer_that_is_due)
{
    static char buffer[LARGE];
    struct partner partners[2] = {0};
    struct matching matching = {.size = 2, .partners = partners};
    bool succeeded = false;
    struct message send = {.group.size = 2,
                           .sends = true,
                           .rank = 1,
                           .type = COORD_UINT8,
                           .count = cases[_i].bytes,
                           .buffer = buffer,
                           .ended = note_end,
                           .context = &succeeded};
    matching_add(&matching, &send, 1);
    coord_status status = matching_start(&matching, &send);
    for (const char *step = cases[_i].steps; *step; step++) {
        ck_assert_int_eq(status, COORD_OK);
        struct packet_header answer = {.kind = *step == 'a' ? PACKET_ASK : PACKET_TAKEN, .number = send.number};
        if (*step == 'w')
            packet_drop_all(&partners[1].outgoing);
        else
            status = matching_take(&matching, 1, &answer);
    }
    ck_assert_int_eq(status, cases[_i].fits ? COORD_OK : COORD_ERR_PROTOCOL);
    ck_assert_int_eq(succeeded, cases[_i].fits);
    matching_end_all(&matching, COORD_ERR_PROTOCOL);
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("matching");
    TCase *answers = tcase_create("answers");
    tcase_add_loop_test(answers, a_send_takes_only_the_answer_that_is_due, 0, sizeof cases / sizeof *cases);
    suite_add_tcase(suite, answers);
    return suite;
}
