/* SPY(n, function)(arguments) makes a real call, captured with the nth program and shown on two lines. */
#ifdef __cplusplus
extern "C" {
#endif

void run(void);
void spy(void);
void choose(int program, void *function);
#define SPY(program, function)                                                                               \
    (choose(program, (void *)(function)), (__typeof__(&function))hidden((void *)spy))
void *hidden(void *);

extern int lose_entry;   /* capture the return as if the entry's registers were lost */
extern int never_return; /* show the call as if it had not returned */

#ifdef __cplusplus
}
#endif
