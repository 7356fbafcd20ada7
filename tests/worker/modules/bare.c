/* A module without hooks. */
#include <ferry/module.h>

FERRY_FUNCTION(bare, task)
{
    return 42;
}
