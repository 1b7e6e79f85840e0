// Each replaced function, on a block with no end and on bytes that were never set.
// variant: -O0 -fno-builtin
// variant: -O0 -fno-builtin -static
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <wchar.h>

static volatile long sink;

int main(void)
{
    char *open = memcpy(malloc(5), "abcde", 5), *unset = malloc(9), *small = malloc(3), room[64];
    wchar_t *wide = wmemcpy(malloc(8), L"ab", 2), wide_room[16];
    unset[0] = 'a', unset[8] = 0;
    // clang-format off
    sink = (long)strlen(open); // expect: InvalidRead
    sink = (long)strnlen(open, 6); // expect: InvalidRead
    sink = (long)strchr(open, 'z'); // expect: InvalidRead
    sink = (long)strchrnul(open, 'z'); // expect: InvalidRead
    sink = (long)strrchr(open, 'a'); // expect: InvalidRead
    sink = (long)index(open, 'z'); // expect: InvalidRead
    sink = (long)rindex(open, 'z'); // expect: InvalidRead
    sink = (long)memchr(open, 'z', 6); // expect: InvalidRead
    sink = (long)memrchr(open, 'z', 6); // expect: InvalidRead
    sink = (long)rawmemchr(open, 0); // expect: InvalidRead
    sink = (long)strcmp(open, "abcdef"); // expect: InvalidRead
    sink = (long)strncmp("abcdef", open, 6); // expect: InvalidRead
    sink = (long)memcmp(open, "abcdef", 6); // expect: InvalidRead
    sink = (long)bcmp(open, "abcdef", 6); // expect: InvalidRead
    sink = (long)strcasecmp(open, "ABCDEF"); // expect: InvalidRead
    sink = (long)strncasecmp(open, "ABCDEF", 6); // expect: InvalidRead
    sink = (long)strstr(open, "ef"); // expect: InvalidRead
    sink = (long)strcasestr(open, "EF"); // expect: InvalidRead
    sink = (long)strspn(open, "abcde"); // expect: InvalidRead
    sink = (long)strcspn(open, "z"); // expect: InvalidRead
    sink = (long)strpbrk(open, "yz"); // expect: InvalidRead
    sink = (long)strcpy(room, open); // expect: InvalidRead
    free(strdup(open)); // expect: InvalidRead
    sink = (long)memmove(room, open, 6); // expect: InvalidRead
    sink = (long)wcslen(wide); // expect: InvalidRead
    sink = (long)wcsnlen(wide, 3); // expect: InvalidRead
    sink = (long)wcschr(wide, 'z'); // expect: InvalidRead
    sink = (long)wcsrchr(wide, 'z'); // expect: InvalidRead
    sink = (long)wmemchr(wide, 'z', 3); // expect: InvalidRead
    sink = (long)wcscmp(wide, L"abc"); // expect: InvalidRead
    sink = (long)wcsncmp(wide, L"abc", 3); // expect: InvalidRead
    sink = (long)wmemcmp(wide, L"abc", 3); // expect: InvalidRead
    sink = (long)wcscpy(wide_room, wide); // expect: InvalidRead
    sink = (long)strcpy(small, "abc"); // expect: InvalidWrite
    sink = (long)stpcpy(small, "abc"); // expect: InvalidWrite
    sink = (long)strncpy(small, "a", 4); // expect: InvalidWrite
    sink = (long)stpncpy(small, "a", 4); // expect: InvalidWrite
    sink = (long)strcat(strcpy(small, "a"), "bc"); // expect: InvalidWrite
    sink = (long)strncat(strcpy(small, "a"), "bcd", 2); // expect: InvalidWrite
    sink = (long)memcpy(small, "abc", 4); // expect: InvalidWrite
    sink = (long)mempcpy(small, "abc", 4); // expect: InvalidWrite
    sink = (long)memset(small, 0, 4); // expect: InvalidWrite
    bzero(small, 4); // expect: InvalidWrite
    explicit_bzero(small, 4); // expect: InvalidWrite
    bcopy("abc", small, 4); // expect: InvalidWrite
    sink = (long)wmemset(wide, 0, 3); // expect: InvalidWrite
    sink = (long)wmemcpy(wide, L"abc", 3); // expect: InvalidWrite
    sink = (long)strlen(unset); // expect: UninitCondition
    sink = (long)strchr(unset, 'z'); // expect: UninitCondition
    sink = (long)memchr(unset, 'z', 4); // expect: UninitCondition
    sink = (long)strcmp(unset, "ab"); // expect: UninitCondition
    sink = (long)memcmp(unset, "ab", 2); // expect: UninitCondition
    sink = (long)strstr(unset, "ab"); // expect: UninitCondition
    sink = (long)strcasecmp(unset, "AB"); // expect: UninitCondition
    sink = (long)strspn(unset, "a"); // expect: UninitCondition
    sink = (long)strcpy(room, unset); // expect: UninitCondition
    // clang-format on
    sink = strnlen(open, 5) + strncmp(open, "abd", 99) + strcmp(unset, "b") + strspn(open, "abc");
    sink = memchr(open, 'c', 99) && strstr(open, "cd") && !strncasecmp(open, "ABCDE", 5);
    memcpy(room, unset, 9);
    free(open), free(unset), free(small), free(wide);
}
