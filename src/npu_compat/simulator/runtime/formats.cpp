// Private formats. FRACTAL_NZ cuts each matrix into padded tiles, and stores them column by
// column. Any other is stored back to front: not a device's layout, but no more readable raw.
#include "tensor.h"

namespace sim {

constexpr int kFractalNZ = 29;

// The padded matrices, as [matrix, row, tile column, column within the tile].
static at::Tensor tiles_of(const Stored& it) {
  TORCH_CHECK(it.shape.size() >= 4, "a FRACTAL_NZ storage is described as ", it.shape);
  auto last = it.shape.rbegin();
  at::Tensor all = at::from_blob(reach(it.data), it.shape, it.dtype);
  return all.view({-1, last[3], last[1] * last[2], last[0]}).transpose(1, 2);
}

static at::Tensor without_padding(const at::Tensor& padded, const Dims& shape) {
  int64_t columns = shape.empty() ? 1 : shape.back();
  int64_t rows = shape.size() > 1 ? shape.rbegin()[1] : 1;
  return padded.flatten(2).narrow(1, 0, rows).narrow(2, 0, columns);
}

at::Tensor Stored::read() const {
  at::Tensor plain = at::from_blob(reach(data), logical_shape, dtype);
  if (is_base_format(format) || !plain.numel()) return plain;
  if (format != kFractalNZ) return plain.flatten().flip(0).view(logical_shape);
  return without_padding(tiles_of(*this), logical_shape).clone().reshape(logical_shape);
}

void Stored::write(const at::Tensor& values) const {
  if (!values.numel()) return;
  if (format == kFractalNZ) {
    at::Tensor tiles = tiles_of(*this), padded = at::zeros(tiles.sizes(), dtype);
    at::Tensor inside = without_padding(padded, logical_shape);
    inside.copy_(values.reshape(inside.sizes()));
    tiles.copy_(padded);
  } else {
    at::Tensor ordered = is_base_format(format) ? values : values.flatten().flip(0);
    at::from_blob(reach(data), ordered.sizes(), dtype).copy_(ordered);
  }
}

}  // namespace sim
