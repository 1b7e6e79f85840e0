/* The simulator, for the helpers of a tool that is built on it. */
#pragma once

#include "caches_layouts.h"
#include "engine.h"

static inline struct ug_core *ug_core(struct ug_guest *guest)
{
    return ug_local(guest);
}

/* For the first event of each thread, which counts nothing until it is given a weight. */
void ug_start_core(struct ug_guest *guest);

/* Starts or stops the simulation in all threads. The others must be stopped. */
void ug_run_simulation(bool is_running);

/* The same holds for this. */
void ug_empty_caches(void);
