#include "tests/sim/disk.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

struct row {
    struct core_record record;
    bool flushed, erased;
    struct row *prev, *next;
    uint8_t data[];
};

struct disk {
    struct row *rows; /* in order */
};

struct disk *disk_new(void)
{
    return calloc(1, sizeof(struct disk));
}

static void settle(struct disk *disk, bool keep_changes)
{
    struct row *row, *next;
    DL_FOREACH_SAFE (disk->rows, row, next) {
        if (keep_changes ? row->erased : !row->flushed) {
            DL_DELETE(disk->rows, row);
            free(row);
        } else {
            row->flushed = true;
            row->erased = false;
        }
    }
}

bool disk_has_changes(const struct disk *disk)
{
    for (const struct row *row = disk->rows; row; row = row->next)
        if (row->erased || !row->flushed)
            return true;
    return false;
}

void disk_flush(struct disk *disk)
{
    settle(disk, true);
}

void disk_crash(struct disk *disk)
{
    settle(disk, false);
}

void disk_free(struct disk *disk)
{
    struct row *row, *next;
    DL_FOREACH_SAFE (disk->rows, row, next)
        free(row);
    free(disk);
}

static bool matches(const struct row *row, uint64_t job, uint32_t kind, uint64_t key)
{
    return !row->erased && (job == CORE_ALL || row->record.job == job) &&
           (kind == CORE_ANY || row->record.kind == kind) && (key == CORE_ALL || row->record.key == key);
}

static void erase(void *context, uint64_t job, uint32_t kind, uint64_t key)
{
    for (struct row *row = ((struct disk *)context)->rows; row; row = row->next)
        row->erased |= matches(row, job, kind, key);
}

static int compare(const struct row *left, const struct row *right)
{
    const struct core_record *a = &left->record, *b = &right->record;
    bool after = a->job != b->job ? a->job > b->job : a->kind != b->kind ? a->kind > b->kind : a->key > b->key;
    return after ? 1 : -1;
}

static void put(void *context, const struct core_record *record)
{
    struct disk *disk = context;
    erase(disk, record->job, record->kind, record->key);
    struct row *row = calloc(1, sizeof *row + record->size);
    row->record = *record;
    row->record.data = memcpy(row->data, record->data, record->size);
    DL_INSERT_INORDER(disk->rows, row, compare);
}

static bool load(void *context, uint64_t job, uint32_t kind, core_visitor *visit, void *argument)
{
    for (const struct row *row = ((struct disk *)context)->rows; row; row = row->next)
        if (matches(row, job, kind, CORE_ALL) && !visit(argument, &row->record))
            return false;
    return true;
}

static bool erase_last(void *context, uint64_t job, uint32_t kind)
{
    struct row *last = NULL;
    for (struct row *row = ((struct disk *)context)->rows; row; row = row->next)
        if (matches(row, job, kind, CORE_ALL))
            last = row;
    if (last)
        last->erased = true;
    return last;
}

static uint64_t endless_room(void *context)
{
    (void)context;
    return UINT64_MAX;
}

struct core_io disk_io(struct disk *disk)
{
    return (struct core_io){
        .context = disk, .put = put, .erase = erase, .load = load, .room = endless_room, .erase_some = erase_last};
}
