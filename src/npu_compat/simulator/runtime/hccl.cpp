// HCCL. Each collective says what goes to and comes from each peer, and is queued on a stream.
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

struct Collective {
  Collective(Communicator* communicator, int hccl_type) : ranks(communicator->ranks) {
    static const std::map<int, int> codes = {{0, 2},  {1, 6}, {2, 3}, {3, 1},   {4, 0},  {5, 9},
                                             {6, 10}, {8, 7}, {9, 8}, {10, 11}, {11, 27}};
    dtype = codes.count(hccl_type) ? dtype_of(codes.at(hccl_type)) : at::kByte;
  }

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
    for (int peer = 0; peer < ranks->size; ++peer)
      receive(peer, parts[peer].data_ptr(), result.numel());
    ranks->exchange(sends, receives);
    TORCH_CHECK(operation >= 0 && operation <= 3, "HCCL has no reduction ", operation);
    result.copy_(operation == 0   ? parts.sum(0)
                 : operation == 1 ? parts.prod(0)
                 : operation == 2 ? parts.amax(0)
                                  : parts.amin(0));
  }

  std::shared_ptr<Ranks> ranks;
  at::ScalarType dtype;
  std::vector<Message> sends, receives;
  at::Tensor result;
  int operation = 0;
};

static int launch(Collective collective, Communicator* communicator, Stream* stream) {
  enqueue_wait(stream, communicator->last);
  start_soon(communicator->last = enqueue(stream, std::move(collective)));
  return kOk;
}

struct Transfer {
  int is_receive;
  void* buffer;
  uint64_t count;
  int type;
  int peer;
};

#define EACH_PEER for (int peer = 0; peer < comm->ranks->size; ++peer)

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

int HcclCommDestroy(Communicator* comm) { return delete comm, kOk; }
int HcclGetCommAsyncError(Communicator*, int* error) { return *error = kOk; }
int HcclGetCommName(Communicator* comm, char* name) { return sprintf(name, "%p", comm), kOk; }

int HcclAllReduce(void* in, void* out, uint64_t count, int type, int op, Communicator* comm,
                  Stream* stream) {
  Collective it(comm, type);
  EACH_PEER it.send(peer, in, count);
  it.reduce(out, count, op);
  return launch(it, comm, stream);
}

int HcclReduce(void* in, void* out, uint64_t count, int type, int op, int root, Communicator* comm,
               Stream* stream) {
  Collective it(comm, type);
  it.send(root, in, count);
  if (comm->ranks->rank == root) it.reduce(out, count, op);
  return launch(it, comm, stream);
}

int HcclReduceScatter(void* in, void* out, uint64_t count, int type, int op, Communicator* comm,
                      Stream* stream) {
  Collective it(comm, type);
  EACH_PEER it.send(peer, in, count, peer * count);
  it.reduce(out, count, op);
  return launch(it, comm, stream);
}

int HcclReduceScatterV(void* in, uint64_t* counts, uint64_t* starts, void* out, uint64_t count,
                       int type, int op, Communicator* comm, Stream* stream) {
  Collective it(comm, type);
  EACH_PEER it.send(peer, in, counts[peer], starts[peer]);
  it.reduce(out, count, op);
  return launch(it, comm, stream);
}

int HcclBroadcast(void* buffer, uint64_t count, int type, int root, Communicator* comm,
                  Stream* stream) {
  Collective it(comm, type);
  if (comm->ranks->rank == root) EACH_PEER it.send(peer, buffer, count);
  it.receive(root, buffer, count);
  return launch(it, comm, stream);
}

int HcclScatter(void* in, void* out, uint64_t count, int type, int root, Communicator* comm,
                Stream* stream) {
  Collective it(comm, type);
  if (comm->ranks->rank == root) EACH_PEER it.send(peer, in, count, peer * count);
  it.receive(root, out, count);
  return launch(it, comm, stream);
}

int HcclAllGather(void* in, void* out, uint64_t count, int type, Communicator* comm,
                  Stream* stream) {
  Collective it(comm, type);
  EACH_PEER it.send(peer, in, count), it.receive(peer, out, count, peer * count);
  return launch(it, comm, stream);
}

int HcclAllGatherV(void* in, uint64_t count, void* out, uint64_t* counts, uint64_t* starts,
                   int type, Communicator* comm, Stream* stream) {
  Collective it(comm, type);
  EACH_PEER it.send(peer, in, count), it.receive(peer, out, counts[peer], starts[peer]);
  return launch(it, comm, stream);
}

int HcclAlltoAll(void* in, uint64_t in_count, int type, void* out, uint64_t out_count, int,
                 Communicator* comm, Stream* stream) {
  Collective it(comm, type);
  EACH_PEER it.send(peer, in, in_count, peer * in_count);
  EACH_PEER it.receive(peer, out, out_count, peer * out_count);
  return launch(it, comm, stream);
}

int HcclAlltoAllV(void* in, uint64_t* in_counts, uint64_t* in_starts, int type, void* out,
                  uint64_t* out_counts, uint64_t* out_starts, int, Communicator* comm,
                  Stream* stream) {
  Collective it(comm, type);
  EACH_PEER it.send(peer, in, in_counts[peer], in_starts[peer]);
  EACH_PEER it.receive(peer, out, out_counts[peer], out_starts[peer]);
  return launch(it, comm, stream);
}

int HcclBatchSendRecv(Transfer* transfers, uint32_t length, Communicator* comm, Stream* stream) {
  Collective all(comm, 0);
  for (Transfer* it = transfers; it < transfers + length; ++it) {
    Message message = Collective(comm, it->type).part(it->peer, it->buffer, it->count, 0);
    (it->is_receive ? all.receives : all.sends).push_back(message);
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
