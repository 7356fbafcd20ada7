/* A library with what looks like a function, but not built with <ferry/module.h>.
 * With ABI defined it is a module for another version of ferry; without, no module at all. */
#include <ferry/task.h>

#ifdef ABI
FERRY_API const uint32_t ferry_module_abi;
const uint32_t ferry_module_abi = ABI;
#endif

FERRY_API ferry_function ferry_function_foreign;
int ferry_function_foreign(ferry_task *task)
{
    return (int)task->nbufs;
}
