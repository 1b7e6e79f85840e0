#include "interpose.h"

void ug_emit(const void *data, size_t size)
{
    struct ug_thread *thread = ug_enter();
    if (!thread)
        return;
    ug_send(thread, UG_MESSAGE_EMITTED, 0, 0, data, size < UG_MOST_DATA ? size : UG_MOST_DATA);
    ug_leave(thread);
}
