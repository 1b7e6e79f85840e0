/* SPY(n, function)(arguments) makes a real call, captured with the nth program and shown on two lines. */
void spy(void);
void choose(int program, void *function);
#define SPY(program, function) (choose(program, function), (__typeof__(&function))hidden(spy))
void *hidden(void *);

extern int lose_entry;   /* capture the return as if the entry's registers were lost */
extern int never_return; /* show the call as if it had not returned */
