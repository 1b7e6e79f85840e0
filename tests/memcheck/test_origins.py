"""--track-origins=yes names what made a value undefined."""

import pytest

PROGRAM = """#include <alloca.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/memcheck.h>
#define APART __attribute__((noinline))
static volatile int sink, zero;
static struct wide { long words[40]; } global;
APART static int from_leaf(void) { volatile int unset[2]; return unset[zero]; }
APART static void take(int *to, int *from) { *to = *from; }
APART static void from_frame(int *to) { int unset[50]; take(to, unset + 9 + zero); }
APART static void from_alloca(int *to) { take(to, alloca(zero + 99)); }
int main(void) {
    int *first = malloc(400);
    int *second = malloc(400);
    int local, asked = 1;
    if (first[1] * 3 + 1 == 7) sink++;
    take(&local, second); if (local) sink++;
    if (from_leaf()) sink++;
    from_frame(first); if (*first) sink++;
    from_alloca(first); if (*first) sink++;
    VALGRIND_MAKE_MEM_UNDEFINED(&asked, 4);
    if (asked) sink++;
    memcpy(first, second, 40 + zero); sink = ((char *)&global)[first[5] & 1];
    global = *(struct wide *)second; write(-1, global.words + 3, 8);
    second = realloc(second, 800);
    if (second[50]) sink++;
    if (second[150]) sink++;
    free(first); first = malloc(400); sink = strlen((char *)first + zero);
    if (((double *)second)[zero + 2] * 2 > 1) sink++;
}
"""
HEAP, STACK, REQUEST = "a heap allocation", "a stack allocation", "a client request"
ORIGINS = {  # by the line of the error
    17: (HEAP, 14),
    18: (HEAP, 15),
    19: (STACK, 9),
    20: (STACK, 11),
    21: (STACK, 12),
    23: (REQUEST, 22),
    24: (HEAP, 15),
    25: (HEAP, 15),
    27: (HEAP, 15),
    28: (HEAP, 26),
    29: (HEAP, 29),
    30: (HEAP, 15),
}


def line(stack):
    return next(frame["line"] for frame in stack if frame["file"] == "program.c")


@pytest.mark.parametrize("level", ["-O0", "-O1"])
def test_each_error_has_its_origin(compile_c, memcheck, valgrind_headers, level):
    program = compile_c(PROGRAM, f"-g {level} {valgrind_headers}")
    found = {}
    for finding in memcheck("--track-origins=yes", "--freelist-vol=0", program).findings:
        note = finding["notes"][-1]
        what = note["text"].removeprefix("Uninitialised value was created by ")
        found[line(finding["stack"])] = what, line(note["stack"])
    assert found == ORIGINS


def test_without_the_option_there_are_none(compile_c, memcheck, valgrind_headers):
    done = memcheck(compile_c(PROGRAM, f"-g {valgrind_headers}"))
    assert {line(each["stack"]) for each in done.findings} == set(ORIGINS)
    assert "was created by" not in done.stderr
