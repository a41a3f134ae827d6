/* Tables of dense ids. The keys lie end to end in order of id, under an index of open addressing: a table may hold
 * millions of short keys, for which uthash would take five times the memory. */
#include "daemon/core/shared/entry.h"
#include "proto/base/text.h"
#include "proto/codes.h"

#include <stdlib.h>

enum {
    KEY_COST = 24, /* its start and two slots, twice over just after the table has doubled */
    FIRST_CAPACITY = 8
};

struct table {
    uint8_t *keys;
    size_t room;      /* in keys */
    uint32_t *starts; /* by id, and one more for the end */
    uint32_t *slots;  /* twice the capacity; an id plus 1, or 0 if free */
    uint32_t count, capacity;
    bool integers;
};

/* The slot that holds this key, or the free one that would. */
static uint32_t *slot_of(const struct table *table, const uint8_t *key, size_t length)
{
    uint64_t hash = text_hash(TEXT_HASH_START, key, length);
    for (hash ^= hash >> 32;; hash++) {
        uint32_t *slot = &table->slots[hash & (2 * table->capacity - 1)];
        if (!*slot)
            return slot;
        uint32_t start = table->starts[*slot - 1];
        if (table->starts[*slot] - start == length && !memcmp(table->keys + start, key, length))
            return slot;
    }
}

static void make_room(struct table *table, size_t length)
{
    size_t used = table->count ? table->starts[table->count] : 0;
    if (used + length >= table->room) {
        table->room = used + used / 8 + length + 1;
        table->keys = must(realloc(table->keys, table->room));
    }
    if (table->count < table->capacity)
        return;
    table->capacity = table->capacity ? 2 * table->capacity : FIRST_CAPACITY;
    table->starts = must(realloc(table->starts, (table->capacity + 1) * sizeof *table->starts));
    table->starts[0] = 0;
    free(table->slots);
    table->slots = must(calloc(2 * (size_t)table->capacity, sizeof *table->slots));
    for (uint32_t id = 0; id < table->count; id++)
        *slot_of(table, table->keys + table->starts[id], table->starts[id + 1] - table->starts[id]) = id + 1;
}

static bool is_sound(const Wire__Strings *keys)
{
    size_t total = 0;
    for (size_t i = 0; keys && i < keys->n_lengths; i++) {
        if (keys->lengths[i] > LIMIT_KEY)
            return false;
        total += keys->lengths[i];
    }
    return keys && total == keys->data.len;
}

/* Finds or adds each key, and puts its id in `ids` unless that is NULL. False if the call was refused on the way. */
static bool look_up(struct entry *entry, const struct call *call, const Wire__Keys *keys, uint32_t *ids)
{
    struct table *table = entry->state;
    const Wire__Strings *strings = keys->strings;
    const uint8_t *key = strings->data.len ? strings->data.data : (const uint8_t *)"";
    if (!table->count)
        table->integers = keys->integers;
    for (size_t i = 0; i < strings->n_lengths; key += strings->lengths[i++]) {
        uint32_t length = strings->lengths[i];
        make_room(table, length);
        uint32_t *slot = slot_of(table, key, length);
        if (!*slot) {
            if (!entry_charge(entry, call, length + KEY_COST))
                return false;
            memcpy(table->keys + table->starts[table->count], key, length);
            table->starts[table->count + 1] = table->starts[table->count] + length;
            *slot = ++table->count;
        }
        if (ids)
            ids[i] = *slot - 1;
    }
    return true;
}

static void store_from(struct core *core, struct entry *entry, uint32_t first)
{
    const struct table *table = entry->state;
    Wire__Strings strings = WIRE__STRINGS__INIT;
    strings.data.data = table->keys + table->starts[first];
    strings.data.len = table->starts[table->count] - table->starts[first];
    strings.lengths = must(calloc(table->count - first, sizeof *strings.lengths));
    for (uint32_t id = first; id < table->count; id++)
        strings.lengths[strings.n_lengths++] = table->starts[id + 1] - table->starts[id];
    Wire__Keys keys = WIRE__KEYS__INIT;
    keys.strings = &strings;
    keys.integers = table->integers;
    Wire__StoredShared stored = WIRE__STORED_SHARED__INIT;
    stored.body_case = WIRE__STORED_SHARED__BODY_KEYS;
    stored.keys = &keys;
    entry_store(core, entry, &stored, &(uint64_t){0});
    free(strings.lengths);
}

static void serve(struct entry *entry, const struct call *call)
{
    const struct table *table = entry->state;
    const Wire__Keys *keys = call->asked->keys;
    if (!is_sound(keys->strings) || keys->strings->n_lengths > LIMIT_KEYS_AT_ONCE) {
        call_malformed(call);
        return;
    }
    if (table->count && keys->strings->n_lengths && keys->integers != table->integers) {
        core_refuse(call->client, call->request, CODE_ARGUMENT, "the keys of the table \"%s\" are %s", entry->name,
                    table->integers ? "integers, not strings" : "strings, not integers");
        return;
    }
    uint32_t before = table->count;
    Wire__SharedReply reply = WIRE__SHARED_REPLY__INIT;
    reply.n_ids = keys->strings->n_lengths;
    reply.ids = must(calloc(reply.n_ids + 1, sizeof *reply.ids));
    bool whole = look_up(entry, call, keys, reply.ids);
    if (table->count > before)
        store_from(call->core, entry, before);
    reply.total = table->count;
    if (whole)
        call_reply(call, &reply);
    free(reply.ids);
}

static bool load(struct entry *entry, const Wire__StoredShared *stored, uint64_t record)
{
    (void)record;
    return is_sound(stored->keys->strings) && look_up(entry, NULL, stored->keys, NULL);
}

static void free_table(void *state)
{
    struct table *table = state;
    free(table->keys);
    free(table->starts);
    free(table->slots);
}

const struct entry_kind ids_kind = {sizeof(struct table), RECORD_IDS, serve, load, NULL, free_table};
