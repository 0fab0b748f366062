// Routines on the host, where a team is one thread.
#pragma once

#include "ir/graph.h"

namespace octavo::ir {

/// Has the routine's sizes, and no addresses yet.
routines::Job job_for(const Routine& routine, const Sizes& sizes);
void run_task(const Routine& routine, const routines::Job& job, int task);

}  // namespace octavo::ir
