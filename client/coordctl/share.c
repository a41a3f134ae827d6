#include "client/coordctl/share.h"

#include "client/reader/shuffle.h"
#include "client/reader/walk.h"

#include <stdlib.h>

coord_status share_open(struct invocation *invocation, const char *job, int rank, struct share *share)
{
    *share = (struct share){0};
    Wire__JobRef reference;
    coord_status status = ctl_parse_job(job, &reference);
    if (status)
        return status;
    struct input_query query = ctl_input_query(invocation, &reference);
    Wire__PlanRequest ask = WIRE__PLAN_REQUEST__INIT;
    ask.rank = rank;
    if ((status = catalog_open(&share->catalog, &query)) || (status = query_plan(&query, ask, &share->spans)))
        return status;
    return catalog_cover(&share->catalog, &query, share->spans);
}

void share_close(struct share *share)
{
    free(share->spans.at);
    catalog_clear(&share->catalog);
    *share = (struct share){0};
}

/* COORD_END only if the visitor has stopped. */
static coord_status visit_split(const struct catalog *catalog, struct spans spans, record_visitor *visit, void *context)
{
    Wire__Shuffle shuffle = shuffle_choose(catalog->summary, catalog->summary->size * catalog->summary->spec->tasks);
    Wire__Stage stage = WIRE__STAGE__INIT;
    stage.shuffle = catalog->summary->spec->shuffle ? &shuffle : NULL;
    struct route route = {0};
    struct cursor cursor = {0};
    struct anchors anchors = {0};
    struct walk walk = {0};
    walk_start(&walk, (struct walk_setting){catalog, &route, &cursor, &anchors, NULL, NULL});
    struct record record;
    coord_status verdict = COORD_OK, status = route_make(&route, catalog, &stage, spans, 0);
    while (!status && !verdict && !(status = walk_next(&walk, &record)))
        verdict = visit(context, record.data, record.length);
    walk_stop(&walk);
    anchors_clear(&anchors);
    route_clear(&route);
    return status && status != COORD_END ? status : verdict;
}

coord_status share_visit(const struct share *share, struct spans spans, record_visitor *visit, void *context)
{
    coord_status status = COORD_OK;
    for (size_t done = 0; !status && done < spans.count;) {
        struct spans split = spans_of(spans, spans.at[done].split, 1);
        status = visit_split(&share->catalog, split, visit, context);
        done += split.count;
    }
    return status == COORD_END ? COORD_OK : status;
}
