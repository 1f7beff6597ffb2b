#include "scratch.h"

#include <c10/core/CPUAllocator.h>

#include "runtime/memory.h"
#include "torch_npu.h"

namespace sim {

constexpr size_t kSmallestScratch = 64 << 10;

using Bytes = std::shared_ptr<at::DataPtr>;

struct Piece {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  Bytes bytes;
  c10::Device device;
};

// Those of this thread's work, or null.
static thread_local std::vector<Piece>* pieces = nullptr;

static Stream* stream_of(const Piece& piece) {
  return drain_queue(current_stream_of(piece.device));
}

// Work that is still queued may use its bytes, so the queue is the one to let go of them.
static bool retire_if_unused(const Piece& piece) {
  auto storage = piece.storage.lock();
  if (storage && storage->data() == piece.bytes->get()) return false;
  enqueue(stream_of(piece), [bytes = piece.bytes] {});
  return true;
}

static void move_to_the_device(const Piece& piece) {
  auto storage = piece.storage.lock();
  if (!storage) return;
  size_t size = storage->nbytes();
  at::Tensor home = allocated({int64_t(size)}, at::kByte, piece.device);
  char* target = reach(home.storage().data());
  enqueue(stream_of(piece), [=, bytes = piece.bytes] { memcpy(target, bytes->get(), size); });
  storage->set_data_ptr_noswap(home.storage().set_data_ptr(at::DataPtr(nullptr, piece.device)));
}

static void close_scratch() {
  std::vector<Piece>& left = *std::exchange(pieces, nullptr);
  std::erase_if(left, retire_if_unused);
  for (const Piece& piece : left) move_to_the_device(piece);
}

void with_scratch(const std::function<void()>& work) {
  if (pieces) return work();
  std::vector<Piece> own;
  pieces = &own;
  try {
    work();
  } catch (...) {
    close_scratch();
    throw;
  }
  close_scratch();
}

bool belongs_in_scratch(at::IntArrayRef sizes, at::ScalarType dtype) {
  return pieces && c10::multiply_integers(sizes) * c10::elementSize(dtype) >= kSmallestScratch;
}

at::Tensor in_scratch(at::IntArrayRef sizes, at::ScalarType dtype, c10::Device device) {
  std::erase_if(*pieces, retire_if_unused);
  size_t size = c10::multiply_integers(sizes) * c10::elementSize(dtype);
  Bytes bytes = std::make_shared<at::DataPtr>(c10::GetCPUAllocator()->allocate(size));
  auto let_go = [](void* held) { delete static_cast<Bytes*>(held); };
  at::Tensor tensor = allocated({0}, dtype, device);
  const c10::Storage& storage = tensor.storage();
  storage.set_data_ptr_noswap(at::DataPtr(bytes->get(), new Bytes(bytes), let_go, tensor.device()));
  storage.set_nbytes(size);
  tensor.resize_(sizes);  // torch_npu describes the storage anew.
  pieces->push_back({storage.getWeakStorageImpl(), bytes, tensor.device()});
  return tensor;
}

}  // namespace sim
