// Kernels that leave the work to torch_npu or to torch, and only watch it.
#pragma once
#include "operator.h"

namespace sim {

// For torch_npu's own allocations and copies, which lack channels_last and casts to float64.
void watch_layout(const Door& door, c10::DispatchKeySet keys, Stack* stack);

// For `copy_`, which has a door only so that it is visited.
void watch_copy(const Door& door, c10::DispatchKeySet keys, Stack* stack);

// For a collective, whose call to HCCL is checked on the thread of torch_npu's queue.
void watch_collective(const Door& door, c10::DispatchKeySet keys, Stack* stack);

// For an operator that returns only the first result of those that it calls.
void hide_later_results(const Door& door, c10::DispatchKeySet keys, Stack* stack);

}  // namespace sim
