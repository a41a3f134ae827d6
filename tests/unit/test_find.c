/* The rules for naming files, on a source that lists a few objects. */
#include "client/input/find.h"
#include "proto/base/text.h"
#include "tests/support/check_main.h"

#include <stdlib.h>
#include <string.h>

#define BUCKET "mem://b/"

static const struct {
    const char *directory;
    coord_entry entry;
} objects[] = {
    {"mem://b", {.name = "t", .is_directory = true}},
    {"mem://b", {.name = "x[1]", .size = 1, .version = "v0"}},
    {"mem://b/t", {.name = "old.csv", .size = 1, .version = "v1"}},
    {"mem://b/t", {.name = "_SUCCESS"}},
    {"mem://b/t", {.name = "_day=1", .is_directory = true}},
    {"mem://b/t", {.name = "_day=1_$folder$"}},
    {"mem://b/t/_day=1", {.name = "b.txt", .size = 1, .version = "v3"}},
    {"mem://b/t/_day=1", {.name = "a.csv", .size = 1, .version = "v2"}},
    {"mem://logged/stream", {.name = "_spark_metadata", .is_directory = true}},
    {"mem://logged/stream", {.name = "a.csv", .size = 1}},
    {"mem://logged/stream/_spark_metadata", {.name = "0", .size = 1}},
    {"mem://logged/ice", {.name = "data", .is_directory = true}},
    {"mem://logged/ice", {.name = "metadata", .is_directory = true}},
    {"mem://logged/ice/data", {.name = "a.parquet", .size = 1}},
    {"mem://logged/ice/metadata", {.name = "v1.metadata.json", .size = 1}},
};

static coord_status list(void *context, const char *path, coord_add_entry *add, void *listing, char *error)
{
    (void)context;
    *error = '\0';
    size_t length = strlen(path) - (path[strlen(path) - 1] == '/');
    coord_status status = COORD_END;
    for (size_t i = 0; i < sizeof objects / sizeof *objects; i++) {
        coord_entry entry = objects[i].entry;
        char full[64] = "";
        text_append(full, sizeof full, "%s/%s", objects[i].directory, entry.name);
        if (!entry.is_directory && !strcmp(full, path))
            entry.name = "";
        else if (strlen(objects[i].directory) != length || strncmp(objects[i].directory, path, length) != 0)
            continue;
        add(listing, &entry);
        status = COORD_OK;
    }
    return status;
}

static const struct {
    const char *path, *versions;
    uint64_t hidden;
} cases[] = {
    {BUCKET "t", "v2v3v1", 2},          {BUCKET "t/**/*", "v2v3v1", 2},
    {BUCKET "**/*.csv", "v2v1", 0},     {BUCKET "t/*/b.txt", "v3", 0},
    {BUCKET "t/{old,no}.csv", "v1", 0}, {BUCKET "x[1]", "v0", 0},
    {BUCKET "t/*.none", NULL, 0},       {BUCKET "none", NULL, 0},
    {"mem://logged/stream", NULL, 0},   {"mem://logged/stream/*.csv", NULL, 0},
    {"mem://logged/ice", NULL, 0},      {"mem://logged/ice/data", NULL, 0},
};

START_TEST(urls_follow_the_rules_of_local_files)
{
    coord_source source = {.struct_size = sizeof source, .list = list};
    ProtobufCBinaryData path = {strlen(cases[_i].path), (uint8_t *)cases[_i].path};
    struct pieces files = {0};
    Wire__PassedOver passed_over = WIRE__PASSED_OVER__INIT;
    coord_status status = find_files(&(struct storage){.source = &source}, &path, 1, &files, &passed_over);
    ck_assert_int_eq(status, cases[_i].versions ? COORD_OK : COORD_ERR_INPUT);
    char versions[32] = "";
    for (size_t i = 0; i < files.count; i++)
        text_append(versions, sizeof versions, "%s", files.at[i].version);
    ck_assert_str_eq(versions, cases[_i].versions ? cases[_i].versions : "");
    ck_assert_uint_eq(passed_over.hidden, cases[_i].hidden);
    ck_assert_uint_eq(passed_over.repeated, 0);
    free(passed_over.hidden_example.data);
    pieces_clear(&files);
}

Suite *suite(void)
{
    TCase *tests = tcase_create("find");
    tcase_add_loop_test(tests, urls_follow_the_rules_of_local_files, 0, sizeof cases / sizeof *cases);
    Suite *all = suite_create("find");
    suite_add_tcase(all, tests);
    return all;
}
