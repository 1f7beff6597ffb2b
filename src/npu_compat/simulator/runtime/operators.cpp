// The aclnn operators. Each takes two calls: one plans the work, and one queues it.
#include <random>

#include "tensor.h"

// Defines both calls. What follows it is the body of a function that returns the work.
#define OPERATOR(name, parameters, arguments)                                         \
  static Work plan_##name parameters;                                                 \
  int name##GetWorkspaceSize(UNPACK parameters, uint64_t* workspace, Work** work) {   \
    *workspace = 0;                                                                   \
    *work = new Work(plan_##name arguments);                                          \
    return kOk;                                                                       \
  }                                                                                   \
  int name(void*, uint64_t, Work* work) {                                             \
    enqueue(std::move(*work));                                                        \
    delete work;                                                                      \
    return kOk;                                                                       \
  }                                                                                   \
  static Work plan_##name parameters
#define UNPACK(...) __VA_ARGS__

namespace sim {

static std::mt19937_64 generator;

template <class Distribution>
static Work drawing(Tensor to, Distribution distribution) {
  return filling(to, [=](int64_t) mutable { return distribution(generator); });
}

// The real (0) or imaginary (1) parts of a complex tensor.
static Tensor part_of(Tensor whole, int part, int type) {
  for (int64_t& stride : whole.strides) stride *= 2;
  return {whole.sizes, whole.strides, type, whole.data + part * width(type)};
}

extern "C" {

Tensor* aclCreateTensor(const int64_t* sizes, uint64_t rank, int type, const int64_t* strides,
                        int64_t offset, int, const int64_t*, uint64_t, char* data) {
  return new Tensor{Dims(sizes, sizes + rank), Dims(strides, strides + rank), type,
                    data + offset * width(type)};
}
Number* aclCreateScalar(char* value, int type) { return new Number(load(value, type)); }
Dims* aclCreateIntArray(const int64_t* values, uint64_t size) {
  return new Dims(values, values + size);
}

int aclDestroyTensor(Tensor* tensor) { return delete tensor, kOk; }
int aclDestroyScalar(Number* scalar) { return delete scalar, kOk; }
int aclDestroyIntArray(Dims* array) { return delete array, kOk; }

OPERATOR(aclnnInplaceCopy, (Tensor* to, Tensor* from), (to, from)) { return copying(*to, *from); }

OPERATOR(aclnnCast, (Tensor* from, int type, Tensor* to), (from, type, to)) {
  return copying(*to, *from);
}

OPERATOR(aclnnComplex, (Tensor* real, Tensor* imaginary, Tensor* to), (real, imaginary, to)) {
  Work first = copying(part_of(*to, 0, real->type), *real);
  Work second = copying(part_of(*to, 1, real->type), *imaginary);
  return [=] { first(), second(); };
}

OPERATOR(aclnnInplaceZero, (Tensor* to), (to)) {
  return filling(*to, [](int64_t) { return 0; });
}

OPERATOR(aclnnInplaceOne, (Tensor* to), (to)) {
  return filling(*to, [](int64_t) { return 1; });
}

OPERATOR(aclnnInplaceFillScalar, (Tensor* to, Number* value), (to, value)) {
  return filling(*to, [value = *value](int64_t) { return value; });
}

OPERATOR(aclnnArange, (Number* start, Number* end, Number* step, Tensor* to),
         (start, end, step, to)) {
  return filling(*to, [start = *start, step = *step](int64_t i) { return start + i * step; });
}

OPERATOR(aclnnNeg, (Tensor* from, Tensor* to), (from, to)) {
  return filling(*to, [from = *from](int64_t i) { return -from.get(from.sizes, i); });
}

OPERATOR(aclnnInplaceNeg, (Tensor* to), (to)) { return plan_aclnnNeg(to, to); }

OPERATOR(aclnnInplaceAdds, (Tensor* to, Number* value, Number* alpha), (to, value, alpha)) {
  return filling(*to, [own = *to, extra = *value * *alpha](int64_t i) {
    return own.get(own.sizes, i) + extra;
  });
}

OPERATOR(aclnnInplaceAdd, (Tensor* to, Tensor* other, Number* alpha), (to, other, alpha)) {
  return filling(*to, [own = *to, other = *other, alpha = *alpha](int64_t i) {
    return own.get(own.sizes, i) + alpha * other.get(own.sizes, i);
  });
}

OPERATOR(aclnnEqual, (Tensor* left, Tensor* right, Tensor* to), (left, right, to)) {
  return filling(*to, [left = *left, right = *right](int64_t) {
    for (int64_t i = 0; i < left.numel(); ++i) {
      if (left.get(left.sizes, i) != right.get(left.sizes, i)) return false;
    }
    return true;
  });
}

OPERATOR(aclnnInplaceNormal, (Tensor* to, float mean, float deviation, int64_t seed, int64_t skip),
         (to, mean, deviation, seed, skip)) {
  return drawing(*to, std::normal_distribution<double>(mean, deviation));
}

OPERATOR(aclnnInplaceUniform, (Tensor* to, double low, double high, int64_t seed, int64_t skip),
         (to, low, high, seed, skip)) {
  return drawing(*to, std::uniform_real_distribution<double>(low, high));
}

OPERATOR(aclnnInplaceRandom, (Tensor* to, int64_t low, int64_t high, int64_t seed, int64_t skip),
         (to, low, high, seed, skip)) {
  return drawing(*to, std::uniform_int_distribution<int64_t>(low, high - 1));
}

}  // extern "C"
}  // namespace sim
