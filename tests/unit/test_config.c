/* The configuration file, as people type and save it. */
#include "daemon/base/config.h"
#include "proto/limits.h"
#include "tests/support/check_main.h"

#include <arpa/inet.h>

static struct config config;
static char why[LIMIT_MESSAGE];

static bool read_bytes(const char *text, size_t size)
{
    FILE *file = fmemopen((void *)text, size, "r");
    config_defaults(&config);
    bool valid = config_read(&config, file, "f.conf", why, sizeof why);
    fclose(file);
    return valid;
}

static bool read_text(const char *text)
{
    return read_bytes(text, strlen(text));
}

static const char *const SPELLINGS[] = {
    "dead_after = 7.5\nlisten = [::1]:9\n",
    "dead_after=7.5\r\nlisten=[::1]:9\r\n",
    "\ufeffdead_after = 7.5\nlisten = [::1]:9",
    "\ufeff# a note\ndead_after = 7.5\nlisten = [::1]:9",
    "  dead_after = 7.5\n\t listen = [::1]:9  \n",
    "dead_after = 7.5 # seconds\n\n# listen = off\nlisten = [::1]:9 ; local\n",
    "; a note\ndead_after = 7.5 ;seconds\nlisten = [::1]:9\t;\nvw_allow = 10.0.0.0/8 ; the racks\n",
};

START_TEST(spellings_mean_the_same)
{
    ck_assert_msg(read_text(SPELLINGS[_i]), "%s", why);
    ck_assert_int_eq(config.dead_ms, 7500);
    ck_assert_str_eq(config.fixed.listen[LISTEN_TCP], "[::1]:9");
}
END_TEST

static const struct {
    const char *text, *why;
} FAULTS[] = {
    {"\n# x\ndead_afetr = 3\n", "f.conf:3: unknown setting 'dead_afetr'"},
    {"dead_after = 30s\n", "f.conf:1: dead_after: '30s' must be a number of seconds"},
    {"dead_after = 0\n", "f.conf:1: dead_after: '0' must be"},
    {"dead_after = 7,5\n", "f.conf:1: dead_after: '7,5' must be"},
    {"dead_after = 9\ndead_after = 8\n", "f.conf:2: dead_after was already set on line 1"},
    {"dead_after = 9\nunresponsive_after = 10\n\n", "f.conf:2: heartbeat_interval (1) must be below"},
    {"heartbeat_interval = 5\n", "f.conf:1: heartbeat_interval (5) must be below"},
    {"max_open_jobs = -1\n", "f.conf:1: max_open_jobs: '-1' must be a whole number"},
    {"listen = 26540\n", "f.conf:1: listen: '26540' must be host:port"},
    {"listen = 127.0.0.1:65536\n", "f.conf:1: listen: '127.0.0.1:65536' must be"},
    {"key_file =\n", "f.conf:1: key_file: '' must be an absolute path"},
    {"state_dir = \"/a\"\n", "f.conf:1: state_dir: '\"/a\"' must be an absolute path, without quotes"},
    {"vw_allow = 10.0.0.0/33\n", "f.conf:1: vw_allow: '10.0.0.0/33' must be IPv4 networks"},
    {"trust_everyone_on_the_network = 1\n", "f.conf:1: trust_everyone_on_the_network: '1' must be yes or no"},
    {"revoked_users = alice ; bob\r\n", "f.conf:1: revoked_users: '; bob' would be dropped as a comment"},
    {"[daemon]\ndead_after = 9\n", "f.conf:2: there are no sections"},
    {"listen =\u00a0off\n", "f.conf:1: the line has a no-break space"},
    {"words\nother = 1\n", "f.conf:1: expected 'setting = value'"},
    {"# a\rdead_after = 9\r", "f.conf:1: lines end in a carriage return"},
};

START_TEST(faults_name_line_and_cause)
{
    ck_assert(!read_text(FAULTS[_i].text));
    why[strlen(FAULTS[_i].why)] = '\0';
    ck_assert_str_eq(why, FAULTS[_i].why);
}
END_TEST

START_TEST(utf16_is_named)
{
    ck_assert(!read_bytes("\xff\xfe#\0\n\0", 6));
    ck_assert_ptr_nonnull(strstr(why, "save the file as UTF-8"));
}
END_TEST

START_TEST(long_lines_are_never_split)
{
    char text[1024];
    snprintf(text, sizeof text, "#%0500d\nstate_dir = /%0150d\n", 0, 0);
    ck_assert(read_text(text));
    ck_assert_uint_eq(strlen(config.fixed.state_dir), 151);
    snprintf(text, sizeof text, "\nstate_dir = /%0500d\n", 0);
    ck_assert(!read_text(text));
    ck_assert_str_eq(why, "f.conf:2: the line is longer than the limit of 197 bytes");
}
END_TEST

START_TEST(networks_add_up)
{
    ck_assert(read_text("vw_allow = 10.1.2.3/8, 0.0.0.0/0\nvw_allow = 192.0.2.7\n"));
    ck_assert_int_eq(config.vw_allow.count, 3);
    ck_assert_uint_eq(config.vw_allow.list[0].address, inet_addr("10.0.0.0"));
    ck_assert_uint_eq(config.vw_allow.list[1].mask, 0);
    ck_assert_uint_eq(config.vw_allow.list[2].mask, UINT32_MAX);
}
END_TEST

START_TEST(a_short_dead_after_needs_no_other_setting)
{
    ck_assert(read_text("dead_after = 2\n"));
    ck_assert_int_eq(config.unresponsive_ms, 2000);
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("config");
    TCase *cases = tcase_create("config");
    tcase_add_loop_test(cases, spellings_mean_the_same, 0, sizeof SPELLINGS / sizeof *SPELLINGS);
    tcase_add_loop_test(cases, faults_name_line_and_cause, 0, sizeof FAULTS / sizeof *FAULTS);
    tcase_add_test(cases, utf16_is_named);
    tcase_add_test(cases, long_lines_are_never_split);
    tcase_add_test(cases, networks_add_up);
    tcase_add_test(cases, a_short_dead_after_needs_no_other_setting);
    suite_add_tcase(suite, cases);
    return suite;
}
