/* A module that needs a symbol that nothing defines. */
#include <ferry/module.h>

int defined_nowhere(void);

FERRY_FUNCTION(unresolved, task)
{
    return defined_nowhere();
}
