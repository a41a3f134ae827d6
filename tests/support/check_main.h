#ifndef TESTS_CHECK_MAIN_H
#define TESTS_CHECK_MAIN_H

#include <check.h>

/* Each Check program defines this. */
Suite *suite(void);

#endif
