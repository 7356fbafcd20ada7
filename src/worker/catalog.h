/* A worker's modules and functions. Any thread. */
#ifndef FERRY_WORKER_CATALOG_H
#define FERRY_WORKER_CATALOG_H

#include "base/list.h"

#include <ferry/task.h>
#include <pthread.h>

#define MOST_FUNCTIONS 4096 /* found or added, at one time */

struct module;

/* A slot is reused under a new id, so an id from before an unload finds nothing. */
struct function {
    _Atomic uint32_t id; /* 0 while the slot is free */
    ferry_function *entry;
    void *user;
    struct module *module; /* or NULL */
    char *name;
};

struct catalog {
    pthread_mutex_t mutex;
    struct list modules;
    char *folders;
    uint32_t round; /* the upper bits of the next id */
    size_t slots_used;
    struct function functions[MOST_FUNCTIONS];
};

int ferry__catalog_init(struct catalog *catalog, const char *folders);
void ferry__catalog_free(struct catalog *catalog);

int ferry__catalog_load(struct catalog *catalog, const char *name);
bool ferry__catalog_has_module(struct catalog *catalog, const char *name);
int ferry__catalog_add(struct catalog *catalog, const char *name, ferry_function *entry,
                       void *user);
int ferry__catalog_find(struct catalog *catalog, const char *name, uint32_t *id);

/* How unloading keeps calls out. `pause` stops any from starting and tells whether one of the
 * module's is running; `resume` always follows it. */
struct call_gate {
    bool (*pause)(void *arg, const struct module *module);
    void (*resume)(void *arg);
    void *arg;
};

int ferry__catalog_unload(struct catalog *catalog, const char *name, const struct call_gate *gate);

/* NULL if there is no such function. The caller must be one that a gate's `pause` stops. */
static inline const struct function *catalog_get(struct catalog *catalog, uint32_t id)
{
    const struct function *function = &catalog->functions[id % MOST_FUNCTIONS];
    /* Pairs with the release in publish. */
    return id && load_acquire(&function->id) == id ? function : NULL;
}

#endif
