// Where the results that a chip gives are not the CPU's.
#pragma once
#include "verdict.h"

namespace sim {

// Records how the results on the stack differ from the chip's. If strict, it changes them to match.
void conform_results(const Operator& op, const Verdict& verdict, Stack* stack);

// Gives a backward operator the CPU's results in place of those that were changed.
void restore_saved_results(const Operator& op, Stack* stack);

// While one lives, only an operator's first result reaches this thread's caller.
struct LaterResultsHidden {
  LaterResultsHidden();
  ~LaterResultsHidden();
};

// Dropout's mask has that dtype on a chip, and a patch tells by it. The CPU's backward takes it
// too.
void turn_a_hidden_mask_to_bytes(const Operator& op, Stack* stack);

}  // namespace sim
