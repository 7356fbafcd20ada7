/* For modules: shared libraries of functions that a worker loads. A module links nothing.
 *
 *     cc -shared -fPIC $(pkg-config --cflags ferry) -o invert.so invert.c
 */
#ifndef FERRY_MODULE_H
#define FERRY_MODULE_H

#include <ferry/task.h>

/* Marks the library as a module. Weak, since each of its source files may include this header. */
FERRY_API const uint32_t ferry_module_abi __attribute__((weak));
const uint32_t ferry_module_abi = FERRY_MODULE_ABI; /* NOLINT(misc-definitions-in-headers) */

/* Begins a function that clients can find as `name`; its body follows. */
#define FERRY_FUNCTION(name, task)                                                                 \
    FERRY_API int ferry_function_##name(ferry_task *);                                             \
    int ferry_function_##name(__attribute__((unused)) ferry_task *(task))

/* Begins the optional set-up hook, which runs before any function. It returns 0, or a negative
 * errno that fails the load. */
#define FERRY_SETUP()                                                                              \
    FERRY_API int ferry_module_setup(void);                                                        \
    int ferry_module_setup(void)

/* Begins the optional tear-down hook, which runs after the last function: at unload, or when the
 * worker ends in good order. */
#define FERRY_TEARDOWN()                                                                           \
    FERRY_API void ferry_module_teardown(void);                                                    \
    void ferry_module_teardown(void)

#endif
