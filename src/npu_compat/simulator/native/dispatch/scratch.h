// The memory in which a formula works. A chip's kernel would need none of it, so it is the host's,
// and torch_npu's allocator never hears of it.
#pragma once
#include <functional>

#include "tensors.h"

namespace sim {

// Whatever outlives the work, such as its results, is then moved to the device's own memory.
void with_scratch(const std::function<void()>& work);

// Whether this thread is in such work, and a tensor of this size is worth keeping apart.
bool belongs_in_scratch(at::IntArrayRef sizes, at::ScalarType dtype);
at::Tensor in_scratch(at::IntArrayRef sizes, at::ScalarType dtype, c10::Device device);

}  // namespace sim
