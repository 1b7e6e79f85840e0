/* Between the parts of a preloaded library. These alone may use libc, and call nothing that a hook would. */
#pragma once

#include "interpose.h"

#pragma GCC visibility push(hidden)

/* Any other model may allocate. */
#define UG_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/* The entry of an environment that starts with `prefix`, or NULL. A shell may have its own getenv. */
const char *ug_variable(char *const *environment, const char *prefix);

/* This process's entry for UNDERGLASS_POOL, while there is a controller. Else NULL. */
const char *ug_pool_variable(void);

/* Has the controller wait for a new process, which has yet to load the library. */
void ug_expect(int pid);

#pragma GCC visibility pop
