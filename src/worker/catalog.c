#include "worker/catalog.h"

#include "base/error.h"
#include "base/log.h"
#include "worker/paths.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define LONGEST_NAME 255

struct module {
    struct list node;
    void *library;
    dev_t device;
    ino_t inode;
    char path[];
};

int ferry__catalog_init(struct catalog *catalog, const char *folders)
{
    pthread_mutex_init(&catalog->mutex, NULL);
    list_init(&catalog->modules);
    catalog->round = 1;
    return folders && !(catalog->folders = strdup(folders)) ? fail_memory() : 0;
}

/* A module is known by its file, its path, or its file's name with or without "lib" and ".so". */
static bool answers_to(const struct module *module, const char *name)
{
    struct stat file;
    if (strchr(name, '/'))
        return strcmp(name, module->path) == 0 ||
               (stat(name, &file) == 0 && file.st_dev == module->device &&
                file.st_ino == module->inode);
    const char *base = strrchr(module->path, '/') + 1;
    size_t len = strlen(name);
    if (strncmp(base, name, len) != 0 && strncmp(base, "lib", 3) == 0)
        base += 3;
    return strncmp(base, name, len) == 0 && (!base[len] || strcmp(base + len, ".so") == 0);
}

static struct module *find_module(struct catalog *catalog, const char *name)
{
    list_each (module, &catalog->modules, struct module, node)
        if (answers_to(module, name))
            return module;
    return NULL;
}

bool ferry__catalog_has_module(struct catalog *catalog, const char *name)
{
    pthread_mutex_lock(&catalog->mutex);
    bool found = find_module(catalog, name);
    pthread_mutex_unlock(&catalog->mutex);
    return found;
}

static int set_up(void *library, const char *path)
{
    const uint32_t *abi = dlsym(library, "ferry_module_abi");
    if (!abi)
        return fail(-ENOEXEC,
                    "%s is not a ferry module: none of its sources includes "
                    "<ferry/module.h>",
                    path);
    if (*abi != FERRY_MODULE_ABI)
        return fail(-ENOEXEC,
                    "the module %s was built for ABI version %u, and this worker has "
                    "version %d; rebuild it",
                    path, *abi, FERRY_MODULE_ABI);
    int (*setup)(void) = (int (*)(void))dlsym(library, "ferry_module_setup");
    int status = setup ? setup() : 0;
    errno = status < 0 ? -status : EINVAL;
    return status ? fail_errno("the set-up hook of the module %s returned %d", path, status) : 0;
}

static int open_module(struct catalog *catalog, const char *path)
{
    struct stat file;
    if (stat(path, &file))
        return fail_errno("cannot load the module %s", path);
    struct module *module = malloc(sizeof *module + strlen(path) + 1);
    if (!module)
        return fail_memory();
    *module = (struct module){.device = file.st_dev, .inode = file.st_ino};
    memcpy(module->path, path, strlen(path) + 1);
    module->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    int err = module->library ? set_up(module->library, path)
                              : fail(-ENOEXEC, "cannot load the module: %s", dlerror());
    if (err) {
        if (module->library)
            dlclose(module->library);
        free(module);
        return err;
    }
    list_append(&catalog->modules, &module->node);
    ferry__log(FERRY_LOG_INFO, "loaded the module %s", path);
    return 0;
}

int ferry__catalog_load(struct catalog *catalog, const char *name)
{
    char path[PATH_MAX];
    int err = ferry__find_module(path, name, catalog->folders);
    if (err)
        return err;
    pthread_mutex_lock(&catalog->mutex);
    if (!find_module(catalog, path))
        err = open_module(catalog, path);
    pthread_mutex_unlock(&catalog->mutex);
    return err;
}

static void withdraw_functions(struct catalog *catalog, const struct module *module)
{
    for (size_t i = 0; i < catalog->slots_used; i++) {
        struct function *function = &catalog->functions[i];
        if (function->module == module) {
            store_relaxed(&function->id, 0);
            free(function->name);
            function->name = NULL;
        }
    }
    catalog->round = catalog->round % (UINT32_MAX / MOST_FUNCTIONS) + 1;
}

static void close_module(struct module *module)
{
    void (*teardown)(void) = (void (*)(void))dlsym(module->library, "ferry_module_teardown");
    if (teardown)
        teardown();
    dlclose(module->library);
    list_remove(&module->node);
    free(module);
}

int ferry__catalog_unload(struct catalog *catalog, const char *name, const struct call_gate *gate)
{
    pthread_mutex_lock(&catalog->mutex);
    struct module *module = find_module(catalog, name);
    int err = module ? 0 : fail(-ENOENT, "the module %s is not loaded", name);
    if (module) {
        if (gate->pause(gate->arg, module))
            err = fail(-EBUSY, "a function of the module %s is running", name);
        else
            withdraw_functions(catalog, module);
        gate->resume(gate->arg);
    }
    if (!err)
        close_module(module);
    pthread_mutex_unlock(&catalog->mutex);
    return err;
}

void ferry__catalog_free(struct catalog *catalog)
{
    while (!list_empty(&catalog->modules))
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): close_module unlinks what it frees */
        close_module(container_of(catalog->modules.prev, struct module, node));
    for (size_t i = 0; i < catalog->slots_used; i++)
        free(catalog->functions[i].name);
    free(catalog->folders);
}

static int publish(struct catalog *catalog, const char *name, ferry_function *entry, void *user,
                   struct module *module, uint32_t *id)
{
    uint32_t slot = 0;
    while (slot < MOST_FUNCTIONS && catalog->functions[slot].name)
        slot++;
    if (slot == MOST_FUNCTIONS)
        return fail(-ENOSPC, "the worker has %d functions in use, which is the limit",
                    MOST_FUNCTIONS);
    struct function *function = &catalog->functions[slot];
    if (!(function->name = strdup(name)))
        return fail_memory();
    function->entry = entry;
    function->user = user;
    function->module = module;
    catalog->slots_used = max_u64(catalog->slots_used, slot + 1);
    *id = catalog->round * MOST_FUNCTIONS + slot;
    store_release(&function->id, *id); /* pairs with catalog_get */
    return 0;
}

/* -ENOENT sets no error text. */
static int find_locked(struct catalog *catalog, const char *name, uint32_t *id)
{
    for (size_t i = 0; i < catalog->slots_used; i++) {
        if (catalog->functions[i].name && strcmp(catalog->functions[i].name, name) == 0) {
            *id = load_relaxed(&catalog->functions[i].id);
            return 0;
        }
    }
    char symbol[sizeof "ferry_function_" + LONGEST_NAME];
    if (snprintf(symbol, sizeof symbol, "ferry_function_%s", name) >= (int)sizeof symbol)
        return fail(-ENAMETOOLONG, "a function's name is too long: the most is %d bytes",
                    LONGEST_NAME);
    list_each (module, &catalog->modules, struct module, node) {
        ferry_function *entry = (ferry_function *)dlsym(module->library, symbol);
        if (entry)
            return publish(catalog, name, entry, NULL, module, id);
    }
    return -ENOENT;
}

int ferry__catalog_find(struct catalog *catalog, const char *name, uint32_t *id)
{
    pthread_mutex_lock(&catalog->mutex);
    int err = find_locked(catalog, name, id);
    if (err == -ENOENT)
        ferry__error_format("the worker has no function \"%s\"; %s", name,
                            list_empty(&catalog->modules)
                                ? "no module is loaded"
                                : "no loaded module declares it with FERRY_FUNCTION");
    pthread_mutex_unlock(&catalog->mutex);
    return err;
}

int ferry__catalog_add(struct catalog *catalog, const char *name, ferry_function *entry, void *user)
{
    uint32_t id;
    pthread_mutex_lock(&catalog->mutex);
    int err = find_locked(catalog, name, &id);
    if (!err)
        err = fail(-EEXIST, "the server has a function \"%s\" already", name);
    else if (err == -ENOENT)
        err = publish(catalog, name, entry, user, NULL, &id);
    pthread_mutex_unlock(&catalog->mutex);
    return err;
}
