// The frames that an exception has passed through are gone.
// variant: -O0
// variant: -O2
static volatile int sink;
static volatile int *volatile stale;

[[gnu::noinline]] static void paint_and_throw()
{
    volatile int area[2000];
    for (auto &each : area)
        each = 1;
    stale = area;
    throw 1;
}

[[gnu::noinline]] static void decide()
{
    int values[100];
    __asm__ volatile("" : : "r"(values) : "memory");
    if (values[50]) // expect: UninitCondition
        sink = 1;
}

int main()
{
    try {
        paint_and_throw();
    } catch (int) {
    }
    decide();
    sink = *stale; // expect: InvalidRead
}
