/* usage: PROGRAM PROGRAMS_FILE MUTATIONS. Linked with a test's run(), and built with the sanitizers, which
 * check that each record stays within the size that its program promises. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "harness.h"
#include "show.h"

static inline size_t ug_read_some(void *to, uint64_t from, size_t size)
{
    memset(to, 0xa5, size);
    struct iovec local = {to, size}, remote = {(void *)from, size};
    long count = syscall(SYS_process_vm_readv, getpid(), &local, 1, &remote, 1, 0);
    return count < 0 ? 0 : count;
}

#include "capture.h"

int lose_entry, never_return;
struct ug_values values;
_Alignas(16) uint8_t fxsave[512];
void *callee, *caller;

static const struct ug_program *programs[1024], *program;
static uint8_t *entry;
static size_t entry_size;
static int mutations;

__asm__(".pushsection .text\n.globl spy\nspy: pop caller(%rip)\n"
        "mov %rdi, values(%rip); mov %rsi, values+8(%rip); mov %rdx, values+16(%rip)\n"
        "mov %rcx, values+24(%rip); mov %r8, values+32(%rip); mov %r9, values+40(%rip)\n"
        "mov %rsp, values+48(%rip); fxsave fxsave(%rip)\n"
        "push %rax; push %rax; call on_entry; pop %rax; pop %rax; fxrstor fxsave(%rip)\n"
        "mov values(%rip), %rdi; mov values+8(%rip), %rsi; mov values+16(%rip), %rdx\n"
        "mov values+24(%rip), %rcx; mov values+32(%rip), %r8; mov values+40(%rip), %r9\n"
        "call *callee(%rip)\n"
        "mov %rax, values+56(%rip); mov %rdx, values+64(%rip); fxsave fxsave(%rip)\n"
        "push %rax; push %rdx; fninit; call on_return; pop %rdx; pop %rax; fxrstor fxsave(%rip)\n"
        "jmp *caller(%rip)\n.popsection");

void *hidden(void *function)
{
    return function;
}

void choose(int index, void *function)
{
    program = programs[index];
    callee = function;
}

static uint8_t *capture(__typeof__(ug_capture_entry) function, size_t bound, bool floats, size_t *size)
{
    uint8_t *out = malloc(bound);
    values.fxsave = floats ? fxsave : NULL;
    *size = function(program, &values, out);
    assert(*size % 8 == 0 && *size <= bound);
    return realloc(out, *size + !*size);
}

static void show(enum ug_style style, uint8_t *before, size_t before_size, uint8_t *after, size_t after_size)
{
    struct ug_text text = {0};
    ug_text_string(&text, style == UG_JSON ? "[[" : "(");
    ug_show_entry(&text, style, program, before, before_size);
    ug_show_rest(&text, style, program, before, before_size, never_return ? NULL : after, after_size);
    ug_text_string(&text, style == UG_JSON ? "], " : ") = ");
    ug_show_result(&text, style, program, after, after_size);
    if (style == UG_JSON) {
        const char *name = ug_captured_errno(program, after, after_size);
        ug_text_string(&text, ", ");
        name ? ug_text_json_string(&text, name, strlen(name)) : ug_text_string(&text, "null");
        ug_text_char(&text, ']');
    }
    ug_text_char(&text, '\n');
    fwrite(text.data, 1, text.size, stdout);
    free(text.data);
}

/* Small words are the likeliest to pass for links and sizes. */
static uint8_t *mutated(const uint8_t *record, size_t *size)
{
    *size = random() % 8 ? *size : random() % (*size + 1);
    uint8_t *copy = memcpy(malloc(*size), record, *size);
    for (int changes = random() % 6; changes && *size >= 8; changes--) {
        uint64_t word = random() % 2 ? random() % *size & ~7 : (uint64_t)(random() % 3 - 1);
        if (random() % 2)
            memcpy(copy + random() % (*size / 8) * 8, &word, 8);
        else
            copy[random() % *size] = random();
    }
    return copy;
}

void on_entry(void)
{
    entry = capture(ug_capture_entry, program->entry_size, program->flags & UG_FLOATS_AT_ENTRY, &entry_size);
    errno = 0;
}

void on_return(void)
{
    values.error = program->failure_mask ? errno : 0;
    if (lose_entry || !(program->flags & UG_ARGUMENTS_AT_RETURN)) {
        memset(values.integer, 0x55, sizeof values.integer);
        values.stack = 0;
    }
    size_t size;
    uint8_t *ret =
        capture(ug_capture_return, program->return_size, program->flags & UG_FLOATS_AT_RETURN, &size);
    show(UG_TEXT, entry, entry_size, ret, size);
    show(UG_JSON, entry, entry_size, ret, size);
    for (int i = 0; i < mutations; i++) {
        size_t before_size = entry_size, after_size = size;
        uint8_t *before = mutated(entry, &before_size), *after = mutated(ret, &after_size);
        show(UG_TEXT, before, before_size, after, after_size);
        show(UG_JSON, before, before_size, after, after_size);
        free(before);
        free(after);
    }
    free(entry);
    free(ret);
}

int main(int argc, char **argv)
{
    assert(argc == 3);
    FILE *file = fopen(argv[1], "rb");
    uint32_t size;
    for (int i = 0; fread(&size, 4, 1, file); i++) {
        void *bytes = malloc(size);
        assert(size % 8 == 0 && fread(bytes, size, 1, file));
        programs[i] = bytes;
    }
    mutations = atoi(argv[2]);
    run();
}
