/* Counts while the simulation runs, and lets the program start and stop it. */
#include "simulator.h"

enum { START_INSTRUMENTATION = 0x43470000, STOP_INSTRUMENTATION };

void ug_on_event(struct ug_guest *guest, const struct ug_event *event)
{
    if (event->kind == UG_EVENT_THREAD_START) {
        ug_start_core(guest);
        ug_core(guest)->weight = ug_core(guest)->is_running;
    } else if (event->detail == START_INSTRUMENTATION || event->detail == STOP_INSTRUMENTATION) {
        ug_stop_others(guest);
        ug_run_simulation(event->detail == START_INSTRUMENTATION);
        for (struct ug_guest *each = NULL; (each = ug_next_guest(each));)
            ug_core(each)->weight = ug_core(each)->is_running;
        ug_resume_others(guest);
    }
}
