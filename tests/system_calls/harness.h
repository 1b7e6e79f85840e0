/* Makes real system calls between ug_call_before and ug_call_after, and keeps what they reported. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SKIPPED = 77, CANARY = 0xa5 };

/* Memory that is watched, and filled with CANARY. */
void *fresh(size_t size);
#define NEW(type) ((type *)fresh(sizeof(type)))

/* CALL(read, fd, buffer, size) gives the kernel's result, and fails if watched memory changed unreported.
 * PRETEND(result, read, ...) leaves the kernel out. Arguments that are not given hold junk. */
#define JUNK 0x5a5a5a5a5a5a5a5a
#define WORDS(a, b, c, d, e, f, ...)                                                                         \
    (uint64_t[])                                                                                             \
    {                                                                                                        \
        (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)                                     \
    }
#define CALL(name, ...) call(__LINE__, SYS_##name, WORDS(__VA_ARGS__, JUNK, JUNK, JUNK, JUNK, JUNK), NULL)
#define PRETEND(result, name, ...)                                                                           \
    call(__LINE__, SYS_##name, WORDS(__VA_ARGS__, JUNK, JUNK, JUNK, JUNK, JUNK), &(long){result})
long call(int line, uint64_t number, const uint64_t arguments[6], const long *pretended);

/* About the last call. */
extern bool known;
extern char registers[7]; /* for each argument the digit of the size read, or '-' */
extern long reports;
extern size_t bytes_written; /* in watched memory */
size_t count_read(const void *start, size_t size);
size_t count_written(const void *start, size_t size);
size_t count_writable(const void *start, size_t size);
bool named(const char *name, const void *start, size_t size);

void fail(int line, const char *text);
#define CHECK(...) ((__VA_ARGS__) ? (void)0 : fail(__LINE__, #__VA_ARGS__))
#define REGISTERS(text) CHECK(!strcmp(registers, text))
#define READ(object) CHECK(count_read(&(object), sizeof(object)) == sizeof(object))
#define UNREAD(object) CHECK(!count_read(&(object), sizeof(object)))
#define WRITTEN(object) CHECK(count_written(&(object), sizeof(object)) == sizeof(object))
#define NEED(condition, what) ((condition) ? (void)0 : (fputs("needs " what, stderr), exit(SKIPPED)))
