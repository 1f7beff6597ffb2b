// The few functions of libtorch_npu.so that are called here. They are the same in every release,
// and declaring them lets the releases of a line share one compilation.
#pragma once
#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "runtime/streams.h"

namespace c10_npu {
struct NPUStream {
  c10::Stream id;
  // It first hands the runtime all that torch_npu has queued, which keeps operators in order.
  void* stream() const;
};
}  // namespace c10_npu

namespace at_npu::detail {
const at::Generator& getDefaultNPUGenerator(c10::DeviceIndex index);
}

namespace at_npu::native {
int64_t get_npu_format(const at::Tensor& tensor);
at::Tensor npu_format_cast(const at::Tensor& tensor, int64_t format);
}  // namespace at_npu::native

namespace sim {

inline c10::Stream current_stream_of(c10::Device device) {
  return c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
}

// Hands the runtime all that torch_npu has queued, and gives the runtime's own stream.
inline Stream* drain_queue(c10::Stream stream) {
  return static_cast<Stream*>(c10_npu::NPUStream{stream}.stream());
}

}  // namespace sim
