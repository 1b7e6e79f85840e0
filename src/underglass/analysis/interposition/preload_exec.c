/* Puts the library back into the environment of each new program, as after `env -i`. It allocates only on
 * the stack, as the caller may be a child of vfork. A hook for one of these functions takes its place. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <spawn.h>
#include <string.h>
#include <unistd.h>

#include "preload.h"

#define PRELOAD "LD_PRELOAD="
#define EXPORTED __attribute__((weak, visibility("default")))

typedef int exec_function(const char *, char *const *, char *const *);
typedef int spawn_function(pid_t *, const char *, const posix_spawn_file_actions_t *,
                           const posix_spawnattr_t *, char *const *, char *const *);

static exec_function *next_execve, *next_execvpe;
static spawn_function *next_spawn, *next_spawnp;
static const char *own_path;

static __attribute__((constructor)) void look_up(void)
{
    Dl_info ours;
    own_path = dladdr(&own_path, &ours) ? ours.dli_fname : "";
    next_execve = (exec_function *)dlsym(RTLD_NEXT, "execve");
    next_execvpe = (exec_function *)dlsym(RTLD_NEXT, "execvpe");
    next_spawn = (spawn_function *)dlsym(RTLD_NEXT, "posix_spawn");
    next_spawnp = (spawn_function *)dlsym(RTLD_NEXT, "posix_spawnp");
}

static size_t room_for(char *const *environment)
{
    if (!own_path) /* another library's constructor may come before ours */
        look_up();
    const char *preload = ug_variable(environment, PRELOAD);
    size_t words = 3;
    while (environment && *environment++)
        words++;
    return words + (sizeof PRELOAD + strlen(own_path) + (preload ? strlen(preload) : 0)) / sizeof(char *) + 2;
}

static char *const *mended(char *const *environment, char **room)
{
    const char *pool = ug_pool_variable(), *preload = ug_variable(environment, PRELOAD);
    if (!pool)
        return environment;
    char **next = room;
    for (char *const *entry = environment; entry && *entry; entry++)
        if (*entry != preload)
            *next++ = *entry;
    if (!ug_variable(environment, "UNDERGLASS_POOL="))
        *next++ = (char *)pool;
    next[0] = (char *)preload;
    next[1] = NULL;
    if (!preload || !strstr(preload, own_path)) {
        char *end = stpcpy(stpcpy(next[0] = (char *)(next + 2), PRELOAD), own_path);
        if (preload)
            stpcpy(stpcpy(end, ":"), preload + sizeof PRELOAD - 1);
    }
    return room;
}

static int run(exec_function **function, const char *path, char *const *arguments, char *const *environment)
{
    char *room[room_for(environment)];
    return (*function)(path, arguments, mended(environment, room));
}

static int spawn(spawn_function **function, pid_t *pid, const char *path,
                 const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
                 char *const *arguments, char *const *environment)
{
    char *room[room_for(environment)];
    pid_t child;
    int error = (*function)(&child, path, actions, attributes, arguments, mended(environment, room));
    if (!error)
        ug_expect(child);
    if (!error && pid)
        *pid = child;
    return error;
}

EXPORTED int execve(const char *path, char *const arguments[], char *const environment[])
{
    return run(&next_execve, path, arguments, environment);
}

EXPORTED int execv(const char *path, char *const arguments[])
{
    return run(&next_execve, path, arguments, environ);
}

EXPORTED int execvpe(const char *file, char *const arguments[], char *const environment[])
{
    return run(&next_execvpe, file, arguments, environment);
}

EXPORTED int execvp(const char *file, char *const arguments[])
{
    return run(&next_execvpe, file, arguments, environ);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const arguments[],
                         char *const environment[])
{
    return spawn(&next_spawn, pid, path, actions, attributes, arguments, environment);
}

EXPORTED int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const arguments[],
                          char *const environment[])
{
    return spawn(&next_spawnp, pid, file, actions, attributes, arguments, environment);
}
