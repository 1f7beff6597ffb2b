// A tensor as torch_npu passes it to an aclnn function.
#pragma once
#include <variant>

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

using Views = std::vector<const View*>;
using Scalars = std::vector<const at::Scalar*>;
using Flags = std::vector<bool>;
// An object that torch_npu has made to pass to an aclnn function.
using Argument = std::variant<const View*, const Views*, const at::Scalar*, const Scalars*,
                              const Dims*, const Flags*>;

// The object that this thread has made at an address, in a trial or a run, or null. A function's
// arguments come with no types, and may differ between versions of CANN, so only these are read.
const Argument* argument_at(const void* address);

// The tensors in such an object: one, a list's, or none.
Views views_in(const void* address);

}  // namespace sim
