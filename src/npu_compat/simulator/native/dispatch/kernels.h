// Runs torch_npu's own kernel for its values, as `--kernels` asks.
#pragma once
#include <functional>

#include "operator.h"

namespace sim {

// If the kernel gives CANN work for which there are no values, the call is put back as it was. It
// is then counted as unchecked, and `otherwise` computes it.
void run_kernel(const Door& door, c10::DispatchKeySet keys, Stack* stack,
                const std::function<void()>& otherwise);

void record_unchecked(const Operator& op, const std::string& reason);

}  // namespace sim
