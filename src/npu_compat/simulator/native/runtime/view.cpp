// The objects in which torch_npu passes its arguments to an aclnn function.
#include "view.h"

#include <ATen/ops/_local_scalar_dense_native.h>

#include <unordered_map>

#include "trial.h"

namespace sim {

at::Tensor View::read() const {
  if (!is_base_format(storage.format)) return whole().read().as_strided(sizes, strides);
  char* start = reach(storage.data) + offset * c10::elementSize(storage.dtype);
  return at::from_blob(start, sizes, strides, storage.dtype);
}

void View::write(const at::Tensor& values) const {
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
Stored View::whole() const {
  Dims order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return strides[a] > strides[b]; });
  at::Tensor outline =
      at::from_blob(reach(storage.data), sizes, strides, storage.dtype).permute(order);
  TORCH_CHECK(!offset && outline.is_contiguous(),
              "an aclnn operator on part of a tensor in a private format", kIsNotModelled);
  Stored all = storage;
  all.logical_shape = outline.sizes().vec();
  return all;
}

using Views = std::vector<const View*>;
using Scalars = std::vector<const at::Scalar*>;

// The tensors and lists that this thread's trials have made, by address. A function's arguments
// come with no types, and may differ between versions of CANN, so only these are ever read.
static thread_local std::unordered_map<const void*, Views> made_in_trials;

Views views_in(const void* argument) {
  auto found = made_in_trials.find(argument);
  return found == made_in_trials.end() ? Views() : found->second;
}

template <class Object>
static int destroy(const Object* object) {
  if (current_trial) made_in_trials.erase(object);
  delete object;
  return kOk;
}

extern "C" {

View* aclCreateTensor(const int64_t* sizes, uint64_t rank, int type, const int64_t* strides,
                      int64_t offset, int format, const int64_t* shape, uint64_t shape_rank,
                      char* data) {
  Stored storage{dtype_of(type), {}, Dims(shape, shape + shape_rank), format, data};
  Dims view_sizes(sizes, sizes + rank), view_strides(strides, strides + rank);
  View* view = new View{view_sizes, view_strides, offset, type, storage};
  if (current_trial) made_in_trials[view] = {view};
  return view;
}
int aclDestroyTensor(const View* view) { return destroy(view); }

Views* aclCreateTensorList(const View* const* members, uint64_t size) {
  Views* list = new Views(members, members + size);
  std::erase(*list, nullptr);
  if (current_trial) made_in_trials[list] = *list;
  return list;
}
int aclDestroyTensorList(const Views* list) {
  for (const View* view : list ? *list : Views()) destroy(view);
  return destroy(list);
}

// torch_npu asks this of a result whose shape depends on values, and frees the answer.
int aclGetViewShape(const View* view, int64_t** sizes, uint64_t* rank) {
  if (current_trial) current_trial->guessed_a_shape = true;
  *rank = view->sizes.size();
  *sizes = new int64_t[*rank];
  std::copy(view->sizes.begin(), view->sizes.end(), *sizes);
  return kOk;
}

at::Scalar* aclCreateScalar(char* value, int type) {
  return new at::Scalar(
      at::native::_local_scalar_dense_cpu(at::from_blob(value, {}, dtype_of(type))));
}
int aclDestroyScalar(const at::Scalar* scalar) { return destroy(scalar); }

Scalars* aclCreateScalarList(const at::Scalar* const* members, uint64_t size) {
  return new Scalars(members, members + size);
}
int aclDestroyScalarList(const Scalars* list) {
  for (const at::Scalar* scalar : list ? *list : Scalars()) destroy(scalar);
  return destroy(list);
}

Dims* aclCreateIntArray(const int64_t* values, uint64_t size) {
  return new Dims(values, values + size);
}
int aclDestroyIntArray(const Dims* array) { return destroy(array); }

Dims* aclCreateBoolArray(const bool* values, uint64_t size) {
  return new Dims(values, values + size);
}
int aclDestroyBoolArray(const Dims* array) { return destroy(array); }

}  // extern "C"
}  // namespace sim
