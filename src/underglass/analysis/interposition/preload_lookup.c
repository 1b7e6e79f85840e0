/* Finds the definition that a preloaded hook hides. Any thread. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "preload.h"

#define REMEMBERED 1024

/* UG_EXPORT lays these out. */
struct next {
    void *function;
    char name[];
};

/* Callers may each have their own definition, if libraries were opened with RTLD_LOCAL. Never overwritten. */
static struct binding {
    const struct next *next;
    void *caller;
    void *function;
} bindings[REMEMBERED];

static UG_THREAD_LOCAL const struct lookup {
    const struct next *next;
    const struct lookup *outer;
} *volatile lookups;

static void *nothing(void)
{
    return NULL;
}

/* In a module or in what it needs. The module then stays loaded, and so does the function. */
static void *seen_from(const char *path, const char *name)
{
    Dl_info found, ours;
    void *module = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *function = module ? dlsym(module, name) : NULL;
    if (function && dladdr(function, &found) && dladdr(bindings, &ours) && found.dli_fbase != ours.dli_fbase)
        return function;
    if (module)
        dlclose(module);
    return NULL;
}

static void *local_definition(const char *name, void *caller)
{
    Dl_info place;
    void *function = dladdr(caller, &place) ? seen_from(place.dli_fname, name) : NULL;
    /* After a tail call, the return address is not in the module that named the function. */
    struct link_map *module = NULL;
    dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, &module);
    for (; module && !function; module = module->l_next)
        function = seen_from(module->l_name, name);
    if (!function) {
        fprintf(stderr, "underglass: the program calls %s, which nothing else defines\n", name);
        ug_syscall(SYS_exit_group, 127, 0, 0, 0);
    }
    dlerror();
    return function;
}

void *ug_next_definition(struct next *next, void *caller)
{
    struct binding *binding = &bindings[(uintptr_t)caller % REMEMBERED];
    void *function = __atomic_load_n(&binding->function, __ATOMIC_ACQUIRE);
    if (function && binding->next == next && binding->caller == caller)
        return function;
    /* dlsym may allocate, and copes if that fails. */
    for (const struct lookup *outer = lookups; outer; outer = outer->outer)
        if (outer->next == next)
            return nothing;
    int error = errno;
    struct lookup lookup = {next, lookups};
    lookups = &lookup;
    if ((function = dlsym(RTLD_NEXT, next->name))) {
        __atomic_store_n(&next->function, function, __ATOMIC_RELAXED);
    } else {
        function = local_definition(next->name, caller);
        if (__sync_bool_compare_and_swap(&binding->next, NULL, next)) {
            binding->caller = caller;
            __atomic_store_n(&binding->function, function, __ATOMIC_RELEASE);
        }
    }
    lookups = lookup.outer;
    errno = error;
    return function;
}
