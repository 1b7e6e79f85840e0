// backtrace() finds the program's own callers, from a plain call and through a signal frame.
// build: -O2 -rdynamic -fno-optimize-sibling-calls
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { MAX_FRAMES = 32 };
static void *frames[MAX_FRAMES];
static volatile sig_atomic_t frame_count;

__attribute__((noipa)) void frame_capture(int unused)
{
    (void)unused;
    frame_count = backtrace(frames, MAX_FRAMES);
}

__attribute__((noipa)) void frame_inner(int through_signal)
{
    if (through_signal)
        raise(SIGUSR1);
    else
        frame_capture(0);
}

__attribute__((noipa)) void frame_outer(int depth, int through_signal)
{
    if (depth > 0)
        frame_outer(depth - 1, through_signal);
    else
        frame_inner(through_signal);
}

// Spells the frames up to main, with one "libc" for each run of frames outside the program.
static int trace_is(const char *expected)
{
    char trace[MAX_FRAMES * 16] = "";
    int in_program = 1;
    for (int i = 0; i < frame_count; i++) {
        Dl_info info;
        int known = dladdr((char *)frames[i] - 1, &info);
        const char *name = known && info.dli_sname ? info.dli_sname : "unnamed";
        if (strcmp(name, "main") == 0)
            break;
        int ours = strncmp(name, "frame_", 6) == 0;
        if (ours)
            strcat(strcat(trace, name + 6), " ");
        else if (!known || !strstr(info.dli_fname, "libc.so"))
            strcat(trace, "foreign ");
        else if (in_program)
            strcat(trace, "libc ");
        in_program = ours;
    }
    printf("%smain\n", trace);
    return strcmp(trace, expected) == 0;
}

int main(void)
{
    frame_outer(2, 0);
    int plain = trace_is("capture inner outer outer outer ");
    signal(SIGUSR1, frame_capture);
    frame_outer(1, 1);
    int signalled = trace_is("capture libc inner outer outer ");
    return !plain || !signalled;
}
