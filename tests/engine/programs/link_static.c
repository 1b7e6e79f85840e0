// A static, fixed-address program starts with no loader and uses TLS, a thread and longjmp.
// build: -O2 -static -pthread
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

static _Thread_local jmp_buf escape;
static _Thread_local int comparisons;
static int constructed;

__attribute__((constructor)) static void before_main(void)
{
    constructed = 1;
}

static void after_main(void)
{
    puts("exit handler ran");
}

static int compare_words(const void *key, const void *element)
{
    if (++comparisons == 2)
        longjmp(escape, 1);
    return strcmp(key, *(const char *const *)element);
}

static void *abandon_search(void *key)
{
    static const char *const words[] = {"ash", "birch", "cedar", "elm", "fir", "oak", "yew"};
    if (setjmp(escape) == 0)
        return bsearch(key, words, 7, sizeof *words, compare_words);
    return (void *)(long)comparisons;
}

int main(void)
{
    atexit(after_main);
    long in_main = (long)abandon_search("ash");
    pthread_t thread;
    void *in_thread;
    pthread_create(&thread, NULL, abandon_search, "yew");
    pthread_join(thread, &in_thread);

    int has_loader = getauxval(AT_BASE) != 0;
    printf("constructed %d, loader %d\n", constructed, has_loader);
    printf("escaped after %ld and %ld comparisons\n", in_main, (long)in_thread);
    return !constructed || has_loader || in_main != 2 || (long)in_thread != 2;
}
