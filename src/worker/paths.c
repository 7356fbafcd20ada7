#include "worker/paths.h"

#include "base/error.h"
#include "base/util.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Beside the shared library, wherever that has been moved; for a static one, where it was built to
 * be installed. Found at load time, since the library's path may be relative to the folder of the
 * day. */
static char own_folder[PATH_MAX] = FERRY_INSTALLED_DIR;

__attribute__((constructor)) static void find_own_folder(void)
{
    Dl_info info;
    struct link_map *library;
    char path[PATH_MAX];
    if (dladdr1(own_folder, &info, (void **)&library, RTLD_DL_LINKMAP) &&
        strstr(library->l_name, "libferry") && realpath(library->l_name, path))
        snprintf(own_folder, sizeof own_folder, "%.*s/ferry", (int)(strrchr(path, '/') - path),
                 path);
}

static bool join_exists(char *out, const char *folder, size_t folder_len, const char *prefix,
                        const char *name, const char *suffix)
{
    int len = snprintf(out, PATH_MAX, "%.*s/%s%s%s", (int)folder_len, folder, prefix, name, suffix);
    return len < PATH_MAX && access(out, F_OK) == 0;
}

int ferry__find_worker_program(char *out, const char *chosen)
{
    chosen = chosen ? chosen : secure_getenv("FERRY_WORKER");
    if (chosen && *chosen)
        snprintf(out, PATH_MAX, "%s", chosen);
    else if (!join_exists(out, own_folder, strlen(own_folder), "", "ferry-worker", ""))
        return fail(-ENOENT,
                    "the worker program is not at %s; install ferry, or set FERRY_WORKER to "
                    "the path of ferry-worker",
                    out);
    return 0;
}

static bool search(char *out, const char *module, const char *folders)
{
    size_t len = strlen(module);
    const char *suffix = len > 3 && strcmp(module + len - 3, ".so") == 0 ? "" : ".so";
    while (folders && *folders) {
        len = strcspn(folders, ":");
        if (len && (join_exists(out, folders, len, "", module, suffix) ||
                    join_exists(out, folders, len, "lib", module, suffix)))
            return true;
        folders += len + (folders[len] == ':');
    }
    return false;
}

int ferry__find_module(char *out, const char *module, const char *folders)
{
    if (strchr(module, '/'))
        return realpath(module, out) ? 0 : fail_errno("cannot load the module %s", module);
    const char *environment = secure_getenv("FERRY_MODULE_PATH");
    if (search(out, module, folders) || search(out, module, environment) ||
        search(out, module, own_folder))
        return 0;
    return fail(-ENOENT,
                "there is no module \"%s\" in %s%s%s%s%s; give a path with a slash, or set "
                "FERRY_MODULE_PATH",
                module, folders ? folders : "", folders ? ":" : "", environment ? environment : "",
                environment ? ":" : "", own_folder);
}
