// Dtypes that the chip takes and the CPU does not: such a call is computed in wider ones.
#pragma once
#include <functional>

#include "verdict.h"

namespace sim {

// Runs `compute` on the stack, and again on wider operands if it fails only for their dtypes.
void compute_widening(const Operator& op, Verdict& verdict, Stack* stack,
                      const std::function<void(Stack*)>& compute);

}  // namespace sim
