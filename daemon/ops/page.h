/* The files of the status page, which are built into the daemon. */
#ifndef DAEMON_OPS_PAGE_H
#define DAEMON_OPS_PAGE_H

struct page_file {
    const char *path, *type, *text;
};

/* By its path in a URL; NULL if there is none. */
const struct page_file *page_find(const char *path);

#endif
