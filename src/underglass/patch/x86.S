#include "x86.h"

ug_hook ug_save_hook, ug_save
