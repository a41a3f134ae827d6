#include "daemon/ops/page.h"

#include <string.h>

#define EMBED(symbol, file) \
    __asm__(".pushsection .rodata\n" #symbol ": .incbin \"daemon/ops/page/" file "\"\n.byte 0\n.popsection"); \
    extern const char(symbol)[] __attribute__((visibility("hidden")))

EMBED(PAGE_INDEX, "index.html");
EMBED(PAGE_STYLE, "style.css");
EMBED(PAGE_ADDRESS, "address.js");
EMBED(PAGE_DOM, "dom.js");
EMBED(PAGE_HISTORY, "history.js");
EMBED(PAGE_JOB, "job.js");
EMBED(PAGE_LIST, "list.js");
EMBED(PAGE_MAIN, "main.js");
EMBED(PAGE_TIMES, "times.js");
EMBED(PAGE_WIDGETS, "widgets.js");
EMBED(PAGE_WORDS, "words.js");
EMBED(PAGE_WORKERS, "workers.js");

#define SCRIPT "text/javascript; charset=utf-8"

static const struct page_file FILES[] = {
    {"/", "text/html; charset=utf-8", PAGE_INDEX}, {"/page/style.css", "text/css; charset=utf-8", PAGE_STYLE},
    {"/page/address.js", SCRIPT, PAGE_ADDRESS},    {"/page/dom.js", SCRIPT, PAGE_DOM},
    {"/page/history.js", SCRIPT, PAGE_HISTORY},    {"/page/job.js", SCRIPT, PAGE_JOB},
    {"/page/list.js", SCRIPT, PAGE_LIST},          {"/page/main.js", SCRIPT, PAGE_MAIN},
    {"/page/times.js", SCRIPT, PAGE_TIMES},        {"/page/widgets.js", SCRIPT, PAGE_WIDGETS},
    {"/page/words.js", SCRIPT, PAGE_WORDS},        {"/page/workers.js", SCRIPT, PAGE_WORKERS},
};

const struct page_file *page_find(const char *path)
{
    for (size_t i = 0; path && i < sizeof FILES / sizeof *FILES; i++)
        if (strcmp(path, FILES[i].path) == 0)
            return &FILES[i];
    return NULL;
}
