// Private formats. FRACTAL_NZ cuts each matrix into padded tiles, and stores them column by
// column. Any other is stored back to front: not a device's layout, but no more readable raw.
#include "tensor.h"

namespace sim {

constexpr int kFractalNZ = 29;

// op-plugin packs int4 weights on the host, because the device casts int32 in tiles 16 wide only
// (ConvertWeightToINT4PackKernelNpuOpApi.cpp). So narrower ones are scrambled here too.
static bool has_tiles_that_can_be_cast(const Stored& stored) {
  if (stored.format != kFractalNZ) return false;
  TORCH_CHECK(stored.shape.size() >= 4, "a FRACTAL_NZ storage is described as ", stored.shape);
  return stored.dtype != at::kInt || stored.shape.back() == 16;
}

// The padded matrices, as [matrix, row, tile column, column within the tile].
static at::Tensor tiles_of(const Stored& stored) {
  at::Tensor all = at::from_blob(reach(stored.data), stored.shape, stored.dtype);
  int64_t tile_columns = all.size(-4);
  int64_t padded_rows = all.size(-3) * all.size(-2);
  return all.view({-1, tile_columns, padded_rows, all.size(-1)}).transpose(1, 2);
}

static at::Tensor without_padding(const at::Tensor& padded, const Dims& shape) {
  int64_t columns = shape.empty() ? 1 : shape.back();
  int64_t rows = shape.size() > 1 ? shape[shape.size() - 2] : 1;
  return padded.flatten(2).narrow(1, 0, rows).narrow(2, 0, columns);
}

at::Tensor Stored::read() const {
  at::Tensor plain = at::from_blob(reach(data), logical_shape, dtype);
  if (is_base_format(format) || !plain.numel()) return plain;
  if (!has_tiles_that_can_be_cast(*this)) return plain.flatten().flip(0).view(logical_shape);
  return without_padding(tiles_of(*this), logical_shape).clone().reshape(logical_shape);
}

void Stored::write(const at::Tensor& values) const {
  if (!values.numel()) return;
  if (has_tiles_that_can_be_cast(*this)) {
    at::Tensor tiles = tiles_of(*this);
    at::Tensor padded = at::zeros(tiles.sizes(), dtype);
    at::Tensor inside = without_padding(padded, logical_shape);
    inside.copy_(values.reshape(inside.sizes()));
    tiles.copy_(padded);
  } else {
    at::Tensor ordered = is_base_format(format) ? values : values.flatten().flip(0);
    at::from_blob(reach(data), ordered.sizes(), dtype).copy_(ordered);
  }
}

}  // namespace sim
