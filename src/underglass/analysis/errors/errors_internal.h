/* What the files of this folder share. */
#pragma once

#include "errors.h"

#pragma GCC visibility push(hidden)

extern uint32_t stack_table_lock, error_table_lock;

#pragma GCC visibility pop
