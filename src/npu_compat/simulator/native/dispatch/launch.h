#pragma once
#include "plan.h"

namespace sim {

// A kernel for any operator: it queues the CPU kernel on the current stream, over device memory.
void launch_cpu_kernel(const c10::OperatorHandle& op, Stack* stack);

}  // namespace sim
