// Repeated string instructions run in both directions, overlap, stop early and accept zero counts.
// build: -O2
#include <stdio.h>
#include <string.h>

static int failures;

static void check(const char *what, int holds)
{
    printf("%s: %s\n", what, holds ? "ok" : "FAILED");
    failures += !holds;
}

static void copy_up(char *to, const char *from, size_t count)
{
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
}

// The direction flag has to outlive an indirect jump.
static void copy_down(char *to, const char *from, size_t count)
{
    __asm__ volatile("std; lea 1f(%%rip), %%rax; jmp *%%rax; 1: rep movsb; cld"
                     : "+D"(to), "+S"(from), "+c"(count)
                     :
                     : "rax", "memory");
}

int main(void)
{
    char pattern[] = "abc.........", shifted[] = "0123456789";
    copy_up(pattern + 3, pattern, 9);
    check("overlapping copy repeats", strcmp(pattern, "abcabcabcabc") == 0);
    copy_down(shifted + 9, shifted + 7, 8);
    check("backward copy", strcmp(shifted, "0101234567") == 0);
    copy_up(NULL, NULL, 0);

    static long words[1001];
    long *word = words;
    size_t count = 1000;
    __asm__ volatile("rep stosq" : "+D"(word), "+c"(count) : "a"(-5L) : "memory");
    check("fill", word == words + 1000 && count == 0 && words[999] == -5 && words[1000] == 0);

    const char *left = "translate", *right = "transpose";
    int below;
    count = 9;
    __asm__("repe cmpsb" : "+S"(left), "+D"(right), "+c"(count), "=@ccb"(below) : : "memory");
    check("compare stops at the difference", count == 3 && below && left[-1] == 'l');

    const char *cursor = shifted + 9;
    count = 10;
    __asm__("std; repne scasb; cld" : "+D"(cursor), "+c"(count) : "a"('1') : "memory");
    check("backward scan", cursor == shifted + 2 && count == 3);
    return failures;
}
