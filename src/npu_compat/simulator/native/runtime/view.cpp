// The objects in which torch_npu passes its arguments to an aclnn function.
#include "view.h"

#include <ATen/ops/_local_scalar_dense_native.h>

#include <unordered_map>

#include "run.h"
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

static thread_local std::unordered_map<const void*, Argument> made_here;

const Argument* argument_at(const void* address) {
  auto found = made_here.find(address);
  return found == made_here.end() ? nullptr : &found->second;
}

Views views_in(const void* address) {
  Views views;
  if (const Argument* argument = argument_at(address)) {
    if (auto view = std::get_if<const View*>(argument)) views = {*view};
    if (auto list = std::get_if<const Views*>(argument)) views = **list;
  }
  std::erase(views, nullptr);
  return views;
}

// Elsewhere, the thread of torch_npu's queue destroys what this one has made.
template <class Object>
static Object* noted(Object* object) {
  if (current_trial || current_run) made_here[object] = object;
  return object;
}

template <class Object>
static int destroy(const Object* object) {
  if (current_trial || current_run) made_here.erase(object);
  delete object;
  return kOk;
}

extern "C" {

View* aclCreateTensor(const int64_t* sizes, uint64_t rank, int type, const int64_t* strides,
                      int64_t offset, int format, const int64_t* shape, uint64_t shape_rank,
                      char* data) {
  Stored storage{dtype_of(type), {}, Dims(shape, shape + shape_rank), format, data};
  Dims view_sizes(sizes, sizes + rank), view_strides(strides, strides + rank);
  return noted(new View{view_sizes, view_strides, offset, type, storage});
}
int aclDestroyTensor(const View* view) { return destroy(view); }

Views* aclCreateTensorList(const View* const* members, uint64_t size) {
  return noted(new Views(members, members + size));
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
  at::Tensor number = at::from_blob(value, {}, dtype_of(type));
  return noted(new at::Scalar(at::native::_local_scalar_dense_cpu(number)));
}
int aclDestroyScalar(const at::Scalar* scalar) { return destroy(scalar); }

Scalars* aclCreateScalarList(const at::Scalar* const* members, uint64_t size) {
  return noted(new Scalars(members, members + size));
}
int aclDestroyScalarList(const Scalars* list) {
  for (const at::Scalar* scalar : list ? *list : Scalars()) destroy(scalar);
  return destroy(list);
}

Dims* aclCreateIntArray(const int64_t* values, uint64_t size) {
  return noted(new Dims(values, values + size));
}
int aclDestroyIntArray(const Dims* array) { return destroy(array); }

Flags* aclCreateBoolArray(const bool* values, uint64_t size) {
  return noted(new Flags(values, values + size));
}
int aclDestroyBoolArray(const Flags* array) { return destroy(array); }

}  // extern "C"
}  // namespace sim
