// Every operator comes in by one door, which checks the call, records what a chip would do
// differently, and computes the values.
#pragma once
#include "operator.h"

namespace sim {

// The device's kernel.
void enter(const Door& door, c10::DispatchKeySet keys, Stack* stack);

// The autograd kernel of an operator that torch composes of others, and torch_npu does not.
void enter_composite(const Door& door, c10::DispatchKeySet keys, Stack* stack);

// The autograd kernel of an operator that has a formula, and no gradient from torch_npu.
void enter_formula(const Door& door, c10::DispatchKeySet keys, Stack* stack);

}  // namespace sim
