/* Each setting is a row of one table, with the function that parses its value. */
#include "daemon/base/config.h"

#include "daemon/base/log.h"
#include "proto/base/address.h"
#include "proto/base/key.h"
#include "proto/base/text.h"
#include "proto/limits.h"

#include <arpa/inet.h>
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LONGEST_WAIT_MS = 7 * 24 * 3600 * 1000, /* fits the protocol's 32-bit milliseconds */
    LONGEST_LINE = 4096,                    /* with its comment; a file that is no text is refused at once */
};

/* Stores a value in its field. Returns what is wrong with the value, or NULL. */
typedef const char *parser(const char *value, void *field);

static const char *parse_text(const char *value, void *field)
{
    return snprintf(field, PATH_MAX, "%s", value) < PATH_MAX ? NULL : "is too long";
}

static const char *parse_path(const char *value, void *field)
{
    return value[0] == '/' ? parse_text(value, field) : "must be an absolute path, without quotes";
}

static const char *parse_socket(const char *value, void *field)
{
    return strcmp(value, "off") == 0 ? parse_text("", field) : parse_path(value, field);
}

static const char *parse_address(const char *value, void *field)
{
    struct address found[ADDRESS_CHOICES];
    char why[1];
    if (strcmp(value, "off") == 0)
        return parse_text("", field);
    int count = strchr(value, '/') ? -1 : address_resolve(value, found, why, sizeof why);
    if (count <= 0)
        return count ? "must be host:port, [IPv6 address]:port or off, without quotes" : "names an unknown host";
    return parse_text(value, field);
}

static const char *parse_switch(const char *value, void *field)
{
    *(bool *)field = strcmp(value, "yes") == 0;
    return *(bool *)field || strcmp(value, "no") == 0 ? NULL : "must be yes or no";
}

static const char *parse_seconds(const char *value, void *field)
{
    bool valid = text_to_ms(value, field) && *(int64_t *)field <= LONGEST_WAIT_MS;
    return valid ? NULL : "must be a number of seconds from 0.001 to 604800, such as 2.5";
}

static const char *parse_count(const char *value, void *field)
{
    uint64_t number;
    if (!text_to_number(value, INT32_MAX, &number) || !number)
        return "must be a whole number from 1 to 2147483647";
    *(uint32_t *)field = (uint32_t)number;
    return NULL;
}

static const char *parse_budget(const char *value, void *field)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    char *unit;
    uint64_t number = isdigit((unsigned char)*value) ? strtoull(value, &unit, 10) : 0;
    *(uint64_t *)field = 0;
    for (size_t i = 0; number && number < 1 << 24 && i < sizeof units / sizeof *units; i++)
        if (!strcmp(unit + strspn(unit, " "), units[i]))
            *(uint64_t *)field = number << 10 * (i + 1);
    bool valid = *(uint64_t *)field || !strcmp(value, "auto");
    return valid ? NULL : "must be auto, or a whole number of KiB, MiB, GiB or TiB, such as 512 MiB";
}

static const char *parse_memory_budget(const char *value, void *field)
{
    const char *fault = parse_budget(value, field);
    uint64_t bytes = *(uint64_t *)field;
    return bytes && bytes < LEAST_MEMORY_BUDGET ? "must be at least 64 MiB" : fault;
}

static const char *parse_percentage(const char *value, void *field)
{
    char *sign;
    uint64_t number = isdigit((unsigned char)*value) ? strtoull(value, &sign, 10) : 0;
    if (!number || number > 100 || strcmp(sign, "%") != 0)
        return "must be a whole percentage from 1% to 100%";
    *(uint32_t *)field = (uint32_t)number;
    return NULL;
}

static const char SEPARATORS[] = ", \t";

static const char *parse_users(const char *value, void *field)
{
    char copy[PATH_MAX];
    char *rest;
    parse_text(value, copy);
    for (char *user = strtok_r(copy, SEPARATORS, &rest); user; user = strtok_r(NULL, SEPARATORS, &rest)) {
        if (user_name_fault(user))
            return "must be users' names without quotes, such as alice, bob";
        if (strlen(field) + strlen(user) + sizeof "  " > CONFIG_USERS_SIZE)
            return "brings the list past the limit of 64 KiB; change the cluster's key instead";
        text_append(field, CONFIG_USERS_SIZE, " %s ", user);
    }
    return NULL;
}

static const char *parse_networks(const char *value, void *field)
{
    struct networks *networks = field;
    char copy[PATH_MAX];
    char *rest;
    parse_text(value, copy);
    for (char *word = strtok_r(copy, SEPARATORS, &rest); word; word = strtok_r(NULL, SEPARATORS, &rest)) {
        struct in_addr address;
        uint64_t bits = 32;
        if (inet_pton(AF_INET, strsep(&word, "/"), &address) != 1 || (word && !text_to_number(word, 32, &bits)))
            return "must be IPv4 networks, such as 10.0.0.0/8, 192.168.1.7";
        if (networks->count == CONFIG_NETWORKS)
            return "brings the list past the limit of 64 networks";
        uint32_t mask = htonl((uint32_t)(UINT64_MAX << (32 - bits)));
        networks->list[networks->count].address = address.s_addr & mask;
        networks->list[networks->count++].mask = mask;
    }
    return networks->count ? NULL : "must name a network";
}

#define FIELD(member) offsetof(struct config, member)
static const struct setting {
    const char *name;
    parser *parse;
    size_t offset;
    const char *initial;
} SETTINGS[] = {
    [LISTEN_TCP] = {"listen", parse_address, FIELD(fixed.listen[LISTEN_TCP]), DEFAULT_ADDRESS},
    [LISTEN_VW] = {"vw_listen", parse_address, FIELD(fixed.listen[LISTEN_VW]), "127.0.0.1:26543"},
    [LISTEN_HTTP] = {"http_listen", parse_address, FIELD(fixed.listen[LISTEN_HTTP]), "off"},
    [LISTEN_SOCKET] = {"socket", parse_socket, FIELD(fixed.listen[LISTEN_SOCKET]), SYSTEM_SOCKET},
    {"state_dir", parse_path, FIELD(fixed.state_dir), "/var/lib/coordinatord"},
    {"key_file", parse_path, FIELD(fixed.key_file), NULL},
    {"trust_everyone_on_the_network", parse_switch, FIELD(fixed.trust_network), "no"},
    {"local_users", parse_switch, FIELD(fixed.local_users), "no"},
    {"previous_key_file", parse_path, FIELD(previous_key_file), NULL},
    {"revoked_users", parse_users, FIELD(revoked_users), NULL},
    {"http_shows_users_jobs", parse_switch, FIELD(http_shows_users_jobs), "no"},
    {"heartbeat_interval", parse_seconds, FIELD(heartbeat_ms), "1"},
    {"unresponsive_after", parse_seconds, FIELD(unresponsive_ms), NULL},
    {"dead_after", parse_seconds, FIELD(dead_ms), "30"},
    {"max_open_jobs", parse_count, FIELD(max_open_jobs), "10000"},
    {"max_ended_jobs", parse_count, FIELD(max_ended_jobs), "10000"},
    {"memory_budget", parse_memory_budget, FIELD(memory_budget), "auto"},
    {"disk_budget", parse_budget, FIELD(disk_budget), "auto"},
    {"user_share", parse_percentage, FIELD(user_share), "25%"},
    {"vw_allow", parse_networks, FIELD(vw_allow), NULL},
    {"vw_join_timeout", parse_seconds, FIELD(vw_join_ms), "600"},
};
#undef FIELD

enum {
    SETTING_COUNT = sizeof SETTINGS / sizeof *SETTINGS,
    DEFAULT_UNRESPONSIVE_MS = 5000, /* five missed heartbeats */
};

struct reading {
    struct config *config;
    FILE *file;
    const char *name;
    int line;
    char comment[LONGEST_LINE]; /* at the end of that line, from its '#' or ';'; may be empty */
    int set_at[SETTING_COUNT];
    bool failed;
    char *why;
    size_t why_size;
};

/* Keeps the first fault. Returns 0, which is failure to inih. */
__attribute__((format(printf, 2, 3))) static int complain(struct reading *reading, const char *format, ...)
{
    char fault[LIMIT_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault, sizeof fault, format, arguments);
    va_end(arguments);
    if (!reading->failed)
        snprintf(reading->why, reading->why_size, "%s:%d: %s", reading->name, reading->line, fault);
    reading->failed = true;
    return 0;
}

static void cut_comment(struct reading *reading, char *line)
{
    char *mark = strpbrk(line, "#;");
    while (mark && mark != line && !isspace((unsigned char)mark[-1]))
        mark = strpbrk(mark + 1, "#;");
    snprintf(reading->comment, sizeof reading->comment, "%.*s", mark ? (int)strcspn(mark, "\r\n") : 0,
             mark ? mark : "");
    if (mark)
        *mark = '\0';
}

/* Hands inih a line without indentation, which it would take for a continuation, and without its comment, which it
 * would leave in the value after '#' and drop in silence after ';'. It would also split a long line in silence. */
static char *next_line(char *out, int size, void *stream)
{
    struct reading *reading = stream;
    char line[LONGEST_LINE];
    int length = 0;
    int byte = 0;
    while (length < LONGEST_LINE - 1 && byte != '\n' && (byte = getc(reading->file)) != EOF)
        line[length++] = (char)byte;
    if (!length || reading->failed)
        return NULL;
    reading->line++;
    line[length] = '\0';
    if (memchr(line, '\0', length))
        complain(reading, "this is not plain text; save the file as UTF-8");
    const char *lone = strchr(line, '\r');
    if (lone && lone[strspn(lone, "\r\n")])
        complain(reading, "lines end in a carriage return alone; save the file with Unix line ends");
    cut_comment(reading, line);
    if (strstr(line, "\u00a0"))
        complain(reading, "the line has a no-break space, as text copied from a web page may; type it again");
    if (snprintf(out, size, "%s", line + strspn(line, " \t")) >= size - 1 || length == LONGEST_LINE - 1)
        complain(reading, "the line is longer than the limit of %d bytes", size - 3);
    return reading->failed ? NULL : out;
}

static bool starts_with_network(const char *text)
{
    char word[LONGEST_LINE];
    text += strspn(text, SEPARATORS);
    snprintf(word, sizeof word, "%.*s", (int)strcspn(text, ",; \t"), text);
    return !parse_networks(word, &(struct networks){0});
}

/* A path may have a ';' or '#', and a list may have been written with semicolons. Nothing can follow other values. */
static bool may_be_more_of_value(const struct setting *setting, const char *value, const char *comment)
{
    bool has_text = comment[0] && comment[1];
    if (!has_text)
        return false;
    bool is_semicolon = comment[0] == ';';
    if (setting->parse == parse_users)
        return is_semicolon;
    if (setting->parse == parse_networks)
        return is_semicolon && starts_with_network(comment + 1);
    bool is_path = value[0] == '/';
    return is_path && (is_semicolon || !isspace((unsigned char)comment[1]));
}

/* Existing files rely on such comments, so a doubtful one is only warned of. But a list of revoked users that is cut
 * short would let someone in. */
static int check_comment(struct reading *reading, const struct setting *setting, const char *value)
{
    if (!may_be_more_of_value(setting, value, reading->comment))
        return 1;
    if (setting->parse == parse_users)
        return complain(
            reading,
            "%s: '%s' would be dropped as a comment; separate a list with commas, and start a comment with '# '",
            setting->name, reading->comment);
    char warning[LIMIT_MESSAGE] = "";
    text_append(warning, sizeof warning,
                "%s:%d: %s is '%s', and '%s' is taken for a comment; if it is one, start it with '# '", reading->name,
                reading->line, setting->name, value, reading->comment);
    config_warn(reading->config, warning);
    return 1;
}

static int take_setting(void *user, const char *section, const char *name, const char *value)
{
    struct reading *reading = user;
    if (*section)
        return complain(reading, "there are no sections; remove the line [%s] above", section);
    for (int i = 0; i < SETTING_COUNT; i++) {
        const struct setting *setting = &SETTINGS[i];
        if (strcmp(name, setting->name) != 0)
            continue;
        bool is_list = setting->parse == parse_networks || setting->parse == parse_users;
        if (reading->set_at[i] && !is_list)
            return complain(reading, "%s was already set on line %d", name, reading->set_at[i]);
        reading->set_at[i] = reading->line;
        const char *fault = setting->parse(value, (char *)reading->config + setting->offset);
        return fault ? complain(reading, "%s: '%s' %s", name, value, fault) : check_comment(reading, setting, value);
    }
    return complain(reading, "unknown setting '%s'", name);
}

/* Checks the liveness times against each other, and blames the last line that set one. */
static void check_times(struct reading *reading)
{
    struct config *config = reading->config;
    bool chosen = false;
    reading->line = 0;
    for (int i = 0; i < SETTING_COUNT; i++) {
        const int64_t *field = (const void *)((char *)config + SETTINGS[i].offset);
        chosen |= field == &config->unresponsive_ms && reading->set_at[i];
        if ((field == &config->heartbeat_ms || field == &config->unresponsive_ms || field == &config->dead_ms) &&
            reading->set_at[i] > reading->line)
            reading->line = reading->set_at[i];
    }
    if (!chosen && config->unresponsive_ms > config->dead_ms)
        config->unresponsive_ms = config->dead_ms;
    if (config->heartbeat_ms >= config->unresponsive_ms || config->unresponsive_ms > config->dead_ms)
        complain(reading,
                 "heartbeat_interval (%g) must be below unresponsive_after (%g), and that at most dead_after (%g)",
                 (double)config->heartbeat_ms / 1000, (double)config->unresponsive_ms / 1000,
                 (double)config->dead_ms / 1000);
}

const char *config_listener_name(enum listener_kind kind)
{
    return SETTINGS[kind].name;
}

void config_defaults(struct config *config)
{
    memset(config, 0, sizeof *config);
    config->unresponsive_ms = DEFAULT_UNRESPONSIVE_MS;
    for (int i = 0; i < SETTING_COUNT; i++)
        if (SETTINGS[i].initial)
            SETTINGS[i].parse(SETTINGS[i].initial, (char *)config + SETTINGS[i].offset);
}

void config_warn(struct config *config, const char *warning)
{
    log_say(LOG_WARNING, "%s", warning);
    text_append(config->warnings, sizeof config->warnings, "%s%s", *config->warnings ? ". Also, " : "", warning);
}

static bool is_changed_fixed(const struct setting *setting, const struct config *config, const struct config *running)
{
    static_assert(offsetof(struct config, fixed) == 0, "the fixed settings come first");
    if (setting->offset >= sizeof config->fixed)
        return false;
    const char *value = (const char *)config + setting->offset, *old = (const char *)running + setting->offset;
    return setting->parse == parse_switch ? memcmp(value, old, sizeof(bool)) != 0 : strcmp(value, old) != 0;
}

bool config_has_same_fixed(const struct config *config, const struct config *running)
{
    for (int i = 0; i < SETTING_COUNT; i++)
        if (is_changed_fixed(&SETTINGS[i], config, running))
            return false;
    return true;
}

void config_keep_fixed(struct config *config, const struct config *running)
{
    char names[LIMIT_MESSAGE] = "", warning[LIMIT_MESSAGE] = "";
    for (int i = 0; i < SETTING_COUNT; i++)
        if (is_changed_fixed(&SETTINGS[i], config, running))
            text_append(names, sizeof names, "%s%s", *names ? ", " : "", SETTINGS[i].name);
    config->fixed = running->fixed;
    if (config->heartbeat_ms != running->heartbeat_ms) {
        /* Connected workers keep the old heartbeat interval, so the liveness times that suit it must stay too. */
        text_append(names, sizeof names, "%sheartbeat_interval (and with it unresponsive_after and dead_after)",
                    *names ? ", " : "");
        config->heartbeat_ms = running->heartbeat_ms;
        config->unresponsive_ms = running->unresponsive_ms;
        config->dead_ms = running->dead_ms;
    }
    if (*names) {
        text_append(warning, sizeof warning, "changes to %s need a restart", names);
        config_warn(config, warning);
    }
}

bool config_read(struct config *config, FILE *file, const char *name, char *why, size_t why_size)
{
    struct reading reading = {.config = config, .file = file, .name = name, .why = why, .why_size = why_size};
    int bad_line = ini_parse_stream(next_line, &reading, take_setting, &reading);
    if (ferror(file)) {
        snprintf(why, why_size, "cannot read the configuration file %s: %s", name, strerror(errno));
        return false;
    }
    if (bad_line && (!reading.failed || bad_line < reading.line)) {
        reading.failed = false;
        reading.line = bad_line;
        complain(&reading, "expected 'setting = value'");
    }
    check_times(&reading);
    return !reading.failed;
}

static bool take_flag(const char *flag, const char *value, parser *parse, void *field, char *why, size_t why_size)
{
    const char *fault = !value ? NULL : *value ? parse(value, field) : "is empty";
    if (fault)
        snprintf(why, why_size, "--%s: '%s' %s", flag, value, fault);
    return !fault;
}

/* On the command line a path may be relative. */
static const char *parse_socket_flag(const char *value, void *field)
{
    if (strcmp(value, "off") == 0 || strchr(value, '/'))
        return parse_text(strchr(value, '/') ? value : "", field);
    return snprintf(field, PATH_MAX, "./%s", value) < PATH_MAX ? NULL : "is too long";
}

/* Takes a key that systemd passes as a credential, if it does. */
static void find_credential(const char *name, char key_file[PATH_MAX])
{
    const char *directory = getenv("CREDENTIALS_DIRECTORY");
    char path[PATH_MAX];
    if (directory && snprintf(path, sizeof path, "%s/%s", directory, name) < PATH_MAX && !access(path, F_OK))
        parse_text(path, key_file);
}

/* The first StateDirectory of the systemd unit that runs us. False if there is none, or we have only inherited its
 * variables from some other service. */
static bool find_unit_state_directory(char directory[PATH_MAX])
{
    const char *list = getenv("STATE_DIRECTORY");
    const char *started = getenv("SYSTEMD_EXEC_PID");
    uint64_t pid;
    if (!list || !started || !text_to_number(started, INT32_MAX, &pid) || pid != (uint64_t)getpid())
        return false;
    snprintf(directory, PATH_MAX, "%.*s", (int)strcspn(list, ":"), list);
    return true;
}

static bool lies_in(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return !strncmp(path, directory, length) && (!path[length] || path[length] == '/');
}

/* Why the unit's sandbox cannot keep a state there; NULL if it can. A directory that is not there yet will be made. */
static const char *sandbox_fault(const char *state_dir)
{
    char parent[PATH_MAX];
    parse_text(state_dir, parent);
    if (lies_in(state_dir, "/tmp") || lies_in(state_dir, "/var/tmp") || lies_in(state_dir, "/dev/shm"))
        return "would be emptied whenever the service stops";
    bool is_writable = !access(state_dir, W_OK) || (errno == ENOENT && !access(dirname(parent), W_OK));
    return is_writable ? NULL : "is not writable in the service's sandbox";
}

static bool check_state_dir(const char *state_dir, char *why, size_t why_size)
{
    char units[PATH_MAX];
    const char *fault = find_unit_state_directory(units) ? sandbox_fault(state_dir) : NULL;
    if (fault)
        snprintf(why, why_size,
                 "state_dir %.512s %s. The unit's StateDirectory is %.512s: remove state_dir to use that, or give the "
                 "service a lasting directory with ReadWritePaths=",
                 state_dir, fault, units);
    return !fault;
}

bool config_load(struct config *config, const struct flags *flags, char *why, size_t why_size)
{
    static const char *const names[LISTENERS] = {"listen", "vw-listen", "http-listen", "socket"};
    config_defaults(config);
    if (!flags->ephemeral) {
        find_unit_state_directory(config->fixed.state_dir);
        find_credential("coordinatord.key", config->fixed.key_file);
        find_credential("coordinatord.previous.key", config->previous_key_file);
    }
    if (flags->config) {
        FILE *file = fopen(flags->config, "re");
        if (!file) {
            snprintf(why, why_size, "cannot read the configuration file %s: %s", flags->config, strerror(errno));
            return false;
        }
        bool valid = config_read(config, file, flags->config, why, why_size);
        fclose(file);
        if (!valid)
            return false;
    }
    for (int i = 0; i < LISTENERS; i++)
        if (!take_flag(names[i], flags->listen[i], i == LISTEN_SOCKET ? parse_socket_flag : parse_address,
                       config->fixed.listen[i], why, why_size))
            return false;
    return take_flag("state-dir", flags->state_dir, parse_text, config->fixed.state_dir, why, why_size) &&
           take_flag("key-file", flags->key_file, parse_text, config->fixed.key_file, why, why_size) &&
           (flags->ephemeral || check_state_dir(config->fixed.state_dir, why, why_size));
}
