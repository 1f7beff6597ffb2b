// HCCL. Each collective says what goes to and comes from each peer, and is queued on a stream.
#include <c10/util/irange.h>

#include <random>

#include "ranks.h"
#include "streams.h"
#include "tensor.h"

namespace sim {

constexpr int kCannotConnect = 11;

struct Communicator {
  std::shared_ptr<Ranks> ranks;
  // Collectives run in the order of their calls, whichever streams they are on.
  Mark last;
};

enum Reduction { kSum, kProduct, kMaximum, kMinimum };

// `parts` has a row from each rank.
static at::Tensor combine(const at::Tensor& parts, int reduction) {
  if (reduction == kSum) return parts.sum(0);
  if (reduction == kProduct) return parts.prod(0);
  if (reduction == kMaximum) return parts.amax(0);
  TORCH_CHECK(reduction == kMinimum, "HCCL has no reduction ", reduction);
  return parts.amin(0);
}

struct Collective {
  Collective(Communicator* communicator, int hccl_type) : ranks(communicator->ranks) {
    // From HCCL's code for a dtype to CANN's.
    static const std::map<int, int> codes = {{0, 2},  {1, 6}, {2, 3}, {3, 1},   {4, 0},  {5, 9},
                                             {6, 10}, {8, 7}, {9, 8}, {10, 11}, {11, 27}};
    dtype = codes.count(hccl_type) ? dtype_of(codes.at(hccl_type)) : at::kByte;
  }

  // Every rank, this one included.
  c10::integer_range<int> peers() const { return {0, ranks->size}; }

  Message part(int peer, void* buffer, uint64_t count, uint64_t start) const {
    uint64_t width = c10::elementSize(dtype);
    return {peer, reach(buffer) + start * width, count * width};
  }
  void send(int peer, void* buffer, uint64_t count, uint64_t start = 0) {
    sends.push_back(part(peer, buffer, count, start));
  }
  void receive(int peer, void* buffer, uint64_t count, uint64_t start = 0) {
    receives.push_back(part(peer, buffer, count, start));
  }
  // Receives from every rank, and combines what they sent.
  void reduce(void* buffer, uint64_t count, int how) {
    result = at::from_blob(reach(buffer), {int64_t(count)}, dtype);
    operation = how;
  }

  void operator()() {
    if (!result.defined()) return ranks->exchange(sends, receives);
    at::Tensor parts = at::empty({ranks->size, result.numel()}, dtype);
    for (int peer : peers()) receive(peer, parts[peer].data_ptr(), result.numel());
    ranks->exchange(sends, receives);
    result.copy_(combine(parts, operation));
  }

  std::shared_ptr<Ranks> ranks;
  at::ScalarType dtype;
  std::vector<Message> sends, receives;
  at::Tensor result;
  int operation = 0;
};

static int launch(Collective collective, Communicator* communicator, Stream* stream) {
  enqueue_wait(stream, communicator->last);
  communicator->last = enqueue(stream, std::move(collective));
  start_soon(communicator->last);
  return kOk;
}

struct Transfer {
  int is_receive;
  void* buffer;
  uint64_t count;
  int type;
  int peer;
};

extern "C" {

SUCCEEDS(HcclSetConfig)
SUCCEEDS(HcclGetCommConfigCapability)
SUCCEEDS(HcclCommResume)

int HcclGetRootInfo(char* name) {
  std::random_device random;
  snprintf(name, 64, "npu-compat-%x%x%x%x", random(), random(), random(), random());
  return kOk;
}

int HcclCommInitRootInfo(int size, const char* name, int rank, Communicator** comm) {
  try {
    *comm = new Communicator{std::make_shared<Ranks>(name, size, rank)};
  } catch (const c10::Error& error) {
    recent_error = error.what_without_backtrace();
    return kCannotConnect;
  }
  return kOk;
}

int HcclCommInitRootInfoConfig(int size, const char* name, int rank, void*, Communicator** comm) {
  return HcclCommInitRootInfo(size, name, rank, comm);
}

int HcclCommDestroy(Communicator* comm) {
  delete comm;
  return kOk;
}
int HcclGetCommAsyncError(Communicator*, int* error) {
  *error = kOk;
  return kOk;
}
int HcclGetCommName(Communicator* comm, char* name) {
  sprintf(name, "%p", static_cast<void*>(comm));
  return kOk;
}

int HcclAllReduce(void* in, void* out, uint64_t count, int type, int op, Communicator* comm,
                  Stream* stream) {
  Collective collective(comm, type);
  for (int peer : collective.peers()) collective.send(peer, in, count);
  collective.reduce(out, count, op);
  return launch(collective, comm, stream);
}

int HcclReduce(void* in, void* out, uint64_t count, int type, int op, int root, Communicator* comm,
               Stream* stream) {
  Collective collective(comm, type);
  collective.send(root, in, count);
  if (comm->ranks->rank == root) collective.reduce(out, count, op);
  return launch(collective, comm, stream);
}

int HcclReduceScatter(void* in, void* out, uint64_t count, int type, int op, Communicator* comm,
                      Stream* stream) {
  Collective collective(comm, type);
  for (int peer : collective.peers()) collective.send(peer, in, count, peer * count);
  collective.reduce(out, count, op);
  return launch(collective, comm, stream);
}

int HcclReduceScatterV(void* in, uint64_t* counts, uint64_t* starts, void* out, uint64_t count,
                       int type, int op, Communicator* comm, Stream* stream) {
  Collective collective(comm, type);
  for (int peer : collective.peers()) collective.send(peer, in, counts[peer], starts[peer]);
  collective.reduce(out, count, op);
  return launch(collective, comm, stream);
}

int HcclBroadcast(void* buffer, uint64_t count, int type, int root, Communicator* comm,
                  Stream* stream) {
  Collective collective(comm, type);
  if (comm->ranks->rank == root) {
    for (int peer : collective.peers()) collective.send(peer, buffer, count);
  }
  collective.receive(root, buffer, count);
  return launch(collective, comm, stream);
}

int HcclScatter(void* in, void* out, uint64_t count, int type, int root, Communicator* comm,
                Stream* stream) {
  Collective collective(comm, type);
  if (comm->ranks->rank == root) {
    for (int peer : collective.peers()) collective.send(peer, in, count, peer * count);
  }
  collective.receive(root, out, count);
  return launch(collective, comm, stream);
}

int HcclAllGather(void* in, void* out, uint64_t count, int type, Communicator* comm,
                  Stream* stream) {
  Collective collective(comm, type);
  for (int peer : collective.peers()) {
    collective.send(peer, in, count);
    collective.receive(peer, out, count, peer * count);
  }
  return launch(collective, comm, stream);
}

int HcclAllGatherV(void* in, uint64_t count, void* out, uint64_t* counts, uint64_t* starts,
                   int type, Communicator* comm, Stream* stream) {
  Collective collective(comm, type);
  for (int peer : collective.peers()) {
    collective.send(peer, in, count);
    collective.receive(peer, out, counts[peer], starts[peer]);
  }
  return launch(collective, comm, stream);
}

int HcclAlltoAll(void* in, uint64_t in_count, int type, void* out, uint64_t out_count, int,
                 Communicator* comm, Stream* stream) {
  Collective collective(comm, type);
  for (int peer : collective.peers()) collective.send(peer, in, in_count, peer * in_count);
  for (int peer : collective.peers()) collective.receive(peer, out, out_count, peer * out_count);
  return launch(collective, comm, stream);
}

int HcclAlltoAllV(void* in, uint64_t* in_counts, uint64_t* in_starts, int type, void* out,
                  uint64_t* out_counts, uint64_t* out_starts, int, Communicator* comm,
                  Stream* stream) {
  Collective collective(comm, type);
  for (int peer : collective.peers()) collective.send(peer, in, in_counts[peer], in_starts[peer]);
  for (int peer : collective.peers())
    collective.receive(peer, out, out_counts[peer], out_starts[peer]);
  return launch(collective, comm, stream);
}

int HcclBatchSendRecv(Transfer* transfers, uint32_t length, Communicator* comm, Stream* stream) {
  Collective all(comm, 0);
  for (uint32_t i = 0; i < length; ++i) {
    const Transfer& transfer = transfers[i];
    Message message =
        Collective(comm, transfer.type).part(transfer.peer, transfer.buffer, transfer.count, 0);
    std::vector<Message>& messages = transfer.is_receive ? all.receives : all.sends;
    messages.push_back(message);
  }
  return launch(all, comm, stream);
}

int HcclSend(void* in, uint64_t count, int type, int to, Communicator* comm, Stream* stream) {
  Transfer transfer{false, in, count, type, to};
  return HcclBatchSendRecv(&transfer, 1, comm, stream);
}

int HcclRecv(void* out, uint64_t count, int type, int from, Communicator* comm, Stream* stream) {
  Transfer transfer{true, out, count, type, from};
  return HcclBatchSendRecv(&transfer, 1, comm, stream);
}

}  // extern "C"
}  // namespace sim
