// A tensor as torch_npu passes it to an aclnn function.
#pragma once
#include "tensor.h"

namespace sim {

struct View {
  Dims sizes, strides;
  int64_t offset;
  // CANN's code for its dtype.
  int type;
  Stored storage;

  at::Tensor read() const;
  void write(const at::Tensor& values) const;

 private:
  Stored whole() const;
};

// The tensors in an argument of the call that a trial is making: one, a list's, or none.
std::vector<const View*> views_in(const void* argument);

}  // namespace sim
