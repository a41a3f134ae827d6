#include "tests/support/check_main.h"

#include <stdlib.h>

int main(void)
{
    /* The timeout only catches hangs, so it leaves room for a sanitizer on a busy machine. */
    setenv("CK_DEFAULT_TIMEOUT", "180", 0);
    SRunner *runner = srunner_create(suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
