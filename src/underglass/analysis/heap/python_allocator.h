/* Unless it is told otherwise, CPython carves its objects from arenas, where no error or leak would show. */
#pragma once

#include <stddef.h>

#define UG_PYTHON_VARIABLE "PYTHONMALLOC"

/* What getenv should give for a variable that is not set. */
static inline const char *ug_python_allocator(const char *name)
{
    for (size_t index = 0; index < sizeof UG_PYTHON_VARIABLE; index++)
        if (name[index] != UG_PYTHON_VARIABLE[index])
            return NULL;
    return "malloc";
}
