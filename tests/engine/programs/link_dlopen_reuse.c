// A library is loaded and unloaded repeatedly, with fresh data, TLS and IFUNC choice each time.
// library: -DLIBRARY -O2
// build: -O2 -rdynamic -ldl
#include <dlfcn.h>
#include <stdio.h>

#ifdef LIBRARY

extern int generation, loads, unloads;
static int calls;
static _Thread_local int offset = 1000;

__attribute__((constructor)) static void on_load(void)
{
    loads++;
}
__attribute__((destructor)) static void on_unload(void)
{
    unloads++;
}

static int count_up(void)
{
    return offset++ + ++calls;
}
static int count_down(void)
{
    return -(offset++ + ++calls);
}
static int (*choose_count(void))(void)
{
    return generation % 2 ? count_down : count_up;
}
int count(void) __attribute__((ifunc("choose_count")));

#else

enum { GENERATIONS = 20 };
static const char library_name[] = "liblink_dlopen_reuse.so";
int generation, loads, unloads;

int main(void)
{
    int wrong = 0;
    for (generation = 0; generation < GENERATIONS; generation++) {
        void *library = dlopen(library_name, generation % 3 ? RTLD_LAZY : RTLD_NOW);
        if (!library)
            return 2;
        int (*count)(void) = (int (*)(void))dlsym(library, "count");
        int sign = generation % 2 ? -1 : 1;
        for (int call = 0; call < 100; call++)
            wrong += count() != sign * (1001 + 2 * call);
        dlclose(library);
        wrong += dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD) != NULL;
    }
    printf("loads %d, unloads %d, wrong %d\n", loads, unloads, wrong);
    return loads != GENERATIONS || unloads != GENERATIONS || wrong;
}

#endif
