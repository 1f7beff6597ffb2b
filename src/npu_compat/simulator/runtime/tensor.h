// A strided view of device memory.
#pragma once
#include <vector>

#include "element.h"
#include "memory.h"

namespace sim {

using Dims = std::vector<int64_t>;

inline int64_t product(const Dims& dims) {
  int64_t result = 1;
  for (int64_t dim : dims) result *= dim;
  return result;
}

struct Tensor {
  Dims sizes, strides;
  int type;
  char* data;

  int64_t numel() const { return product(sizes); }

  bool is_contiguous() const {
    int64_t step = 1;
    for (int i = sizes.size(); i--; step *= sizes[i]) {
      if (sizes[i] != 1 && strides[i] != step) return false;
    }
    return true;
  }

  // The same view, with a pointer that the host may touch.
  Tensor reached() const { return {sizes, strides, type, reach(data)}; }

  // The index'th element of this tensor, once it is broadcast to `shape`.
  char* at(const Dims& shape, int64_t index) const {
    int64_t offset = 0;
    for (int i = shape.size() - 1, own = sizes.size() - 1; i >= 0 && own >= 0; --i, --own) {
      if (sizes[own] != 1) offset += index % shape[i] * strides[own];
      index /= shape[i];
    }
    return data + offset * width(type);
  }

  Number get(const Dims& shape, int64_t index) const { return load(reach(at(shape, index)), type); }
};

inline Work copying(Tensor destination, Tensor source) {
  return [=] {
    Tensor to = destination.reached(), from = source.reached();
    size_t size = width(to.type);
    bool same_type = to.type == from.type;
    count("d2d_bytes", to.numel() * size);
    if (same_type && to.sizes == from.sizes && to.is_contiguous() && from.is_contiguous()) {
      memmove(to.data, from.data, to.numel() * size);
      return;
    }
    for (int64_t i = 0, end = to.numel(); i < end; ++i) {
      char *target = to.at(to.sizes, i), *origin = from.at(to.sizes, i);
      if (same_type) {
        memcpy(target, origin, size);
      } else {
        store(target, to.type, load(origin, from.type));
      }
    }
  };
}

inline Work filling(Tensor destination, std::function<Number(int64_t)> value) {
  return [=] {
    Tensor to = destination.reached();
    for (int64_t i = 0, end = to.numel(); i < end; ++i) {
      store(to.at(to.sizes, i), to.type, value(i));
    }
  };
}

}  // namespace sim
