// Device memory as CPU tensors, on which torch's CPU kernels do the device's work.
#pragma once
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/api/include/torch/version.h>

#include <map>

#include "memory.h"

namespace sim {

using Dims = std::vector<int64_t>;

// Whether the elements lie as on the CPU. The build defines the list, from helpers/formats.py.
inline bool is_base_format(int format) {
  for (int base : {BASE_FORMATS}) {
    if (format == base) return true;
  }
  return false;
}

// By CANN's code. Types of one byte that older torch lacks can be copied, as bytes.
inline at::ScalarType dtype_of(int code) {
  static const std::map<int, at::ScalarType> known = {
      {0, at::kFloat},         {1, at::kHalf},           {2, at::kChar},
      {3, at::kInt},           {6, at::kShort},
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 3
      {7, at::kUInt16},        {8, at::kUInt32},         {10, at::kUInt64},
#endif
      {9, at::kLong},          {11, at::kDouble},        {12, at::kBool},
      {16, at::kComplexFloat}, {17, at::kComplexDouble}, {27, at::kBFloat16},
      {33, at::kComplexHalf},  {35, at::kFloat8_e5m2},   {36, at::kFloat8_e4m3fn}};
  auto found = known.find(code);
  return found == known.end() ? at::kByte : found->second;
}

// A whole storage, in any format.
struct Stored {
  at::ScalarType dtype;
  Dims logical_shape, shape;
  int format;
  char* data;

  // Its values: a view in a base format, and otherwise a copy.
  at::Tensor read() const;
  void write(const at::Tensor& values) const;
};

}  // namespace sim
