// The aclnn operators that torch_npu's own copies and collectives call directly.
// Each takes two calls: one plans the work, and one queues it.
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/constant_pad_nd.h>

#include "streams.h"
#include "tensor.h"

// Defines both calls. What follows it is the body of a function that returns the work.
#define OPERATOR(name, parameters, arguments)                                       \
  static Work plan_##name parameters;                                               \
  int name##GetWorkspaceSize(UNPACK parameters, uint64_t* workspace, Work** work) { \
    *workspace = 0;                                                                 \
    *work = new Work(plan_##name arguments);                                        \
    return kOk;                                                                     \
  }                                                                                 \
  int name(void*, uint64_t, Work* work, Stream* stream) {                           \
    enqueue(stream, std::move(*work));                                              \
    delete work;                                                                    \
    return kOk;                                                                     \
  }                                                                                 \
  static Work plan_##name parameters
#define UNPACK(...) __VA_ARGS__

namespace sim {

struct View {
  Dims sizes, strides;
  int64_t offset;
  Stored storage;

  at::Tensor read() const {
    if (!is_base_format(storage.format)) return whole().read().as_strided(sizes, strides);
    char* start = reach(storage.data) + offset * c10::elementSize(storage.dtype);
    return at::from_blob(start, sizes, strides, storage.dtype);
  }

  void write(const at::Tensor& values) const {
    if (is_base_format(storage.format)) {
      read().copy_(values);
      return;
    }
    Stored all = whole();
    at::Tensor plain = at::empty(all.logical_shape, all.dtype);
    plain.as_strided(sizes, strides).copy_(values);
    all.write(plain);
  }

  // This interface does not give the logical shape of a storage, so the view must span it.
  Stored whole() const {
    Dims order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return strides[a] > strides[b]; });
    at::Tensor outline =
        at::from_blob(reach(storage.data), sizes, strides, storage.dtype).permute(order);
    TORCH_CHECK(!offset && outline.is_contiguous(),
                "an aclnn operator on part of a tensor in a private format is not modelled");
    Stored all = storage;
    all.logical_shape = outline.sizes().vec();
    return all;
  }
};

static Work copying(View to, View from) {
  return [=] {
    count("d2d_bytes", c10::multiply_integers(to.sizes) * c10::elementSize(to.storage.dtype));
    count("copies");
    to.write(from.read());
  };
}

extern "C" {

View* aclCreateTensor(const int64_t* sizes, uint64_t rank, int type, const int64_t* strides,
                      int64_t offset, int format, const int64_t* shape, uint64_t shape_rank,
                      char* data) {
  Stored storage{dtype_of(type), {}, Dims(shape, shape + shape_rank), format, data};
  return new View{Dims(sizes, sizes + rank), Dims(strides, strides + rank), offset, storage};
}
at::Scalar* aclCreateScalar(char* value, int type) {
  return new at::Scalar(
      at::native::_local_scalar_dense_cpu(at::from_blob(value, {}, dtype_of(type))));
}
Dims* aclCreateIntArray(const int64_t* values, uint64_t size) {
  return new Dims(values, values + size);
}

int aclDestroyTensor(View* view) {
  delete view;
  return kOk;
}
int aclDestroyScalar(at::Scalar* scalar) {
  delete scalar;
  return kOk;
}
int aclDestroyIntArray(Dims* array) {
  delete array;
  return kOk;
}

OPERATOR(aclnnInplaceCopy, (View * to, View* from), (to, from)) { return copying(*to, *from); }

OPERATOR(aclnnCast, (View * from, [[maybe_unused]] int type, View* to), (from, type, to)) {
  return copying(*to, *from);
}

OPERATOR(aclnnInplaceFillScalar, (View * to, at::Scalar* value), (to, value)) {
  return [to = *to, value = *value] { to.write(at::empty({}, to.storage.dtype).fill_(value)); };
}

OPERATOR(aclnnInplaceZero, (View * to), (to)) {
  at::Scalar zero = 0;
  return plan_aclnnInplaceFillScalar(to, &zero);
}

OPERATOR(aclnnComplex, (View * real, View* imaginary, View* to), (real, imaginary, to)) {
  return [real = *real, imaginary = *imaginary, to = *to] {
    to.write(at::complex(real.read(), imaginary.read()));
  };
}

OPERATOR(aclnnConstantPadNd, (View * from, Dims* pad, at::Scalar* value, View* to),
         (from, pad, value, to)) {
  return [from = *from, pad = *pad, value = *value, to = *to] {
    to.write(at::constant_pad_nd(from.read(), pad, value));
  };
}

}  // extern "C"
}  // namespace sim
