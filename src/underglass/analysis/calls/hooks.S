#include "runtime_layouts.h"
#include "x86.h"

ug_hook ug_call_hook, ug_on_call
ug_hook ug_return_hook, ug_on_return
ug_hook ug_go_call_hook, ug_on_go_call
ug_hook ug_go_return_hook, ug_on_go_return
