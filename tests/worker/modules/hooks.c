/* A module that records its hooks and calls in the file that $HOOKS_JOURNAL names.
 * It is built several times, each with a NAME and a NUMBER of its own. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include <ferry/module.h>

static int record(const char *what)
{
    const char *path = getenv("HOOKS_JOURNAL");
    FILE *journal = path ? fopen(path, "ae") : NULL;
    if (!journal)
        return -ENOMEDIUM;
    (void)fprintf(journal, "%s %s;", what, NAME);
    return fclose(journal) ? -errno : 0;
}

FERRY_SETUP()
{
    return record("setup");
}

FERRY_TEARDOWN()
{
    record("teardown");
}

FERRY_FUNCTION(which, task)
{
    record("call");
    return NUMBER;
}
