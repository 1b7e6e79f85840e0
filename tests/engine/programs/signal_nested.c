// Handlers nest, defer and recurse in the order that their masks and SA_NODEFER dictate.
// build: -O2
#include <signal.h>
#include <stdio.h>
#include <string.h>

static char events[64];
static volatile sig_atomic_t event_count, outer_runs, inner_depth;

static void note(char event)
{
    events[event_count++] = event;
}

static void on_masked(int number)
{
    note(number == SIGHUP ? 'h' : '?');
}

static void on_inner(int number)
{
    note('(');
    if (++inner_depth < 3)
        raise(number);
    inner_depth--;
    note(')');
}

static void on_outer(int number)
{
    note('[');
    if (++outer_runs == 1) {
        raise(number);
        raise(SIGUSR2);
    } else {
        raise(SIGHUP);
    }
    note(']');
}

int main(void)
{
    struct sigaction outer = {.sa_handler = on_outer};
    sigaddset(&outer.sa_mask, SIGHUP);
    sigaction(SIGUSR1, &outer, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_inner, .sa_flags = SA_NODEFER}, NULL);
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = on_masked}, NULL);

    raise(SIGUSR1);
    note('.');

    struct sigaction installed;
    sigaction(SIGUSR1, NULL, &installed);
    int reads_back = installed.sa_handler == on_outer && sigismember(&installed.sa_mask, SIGHUP);
    printf("%s\naction reads back: %d\n", events, reads_back);
    return strcmp(events, "[((()))][]h.") != 0 || !reads_back;
}
