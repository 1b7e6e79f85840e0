/* Valgrind's client requests, with one argument at most. */
#define REQUEST(number, argument)                                                                            \
    do {                                                                                                     \
        volatile unsigned long words[6] = {number, (unsigned long)(argument)};                               \
        unsigned long result = 0;                                                                            \
        __asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi;"                \
                         "xchgq %%rbx, %%rbx"                                                                \
                         : "+d"(result)                                                                      \
                         : "a"(words)                                                                        \
                         : "cc", "memory");                                                                  \
    } while (0)
