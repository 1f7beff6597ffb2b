// HCCL. Each collective says what goes to and comes from each peer, and is queued on a stream.
#include <c10/util/irange.h>

#include <future>
#include <random>

#include "chip.h"
#include "findings.h"
#include "graphs.h"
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

// A rule for a collective has one of these as its position.
enum Reduction { kSum, kProduct, kMaximum, kMinimum, kNoReduction };

// From HCCL's code for a dtype to CANN's. Any other has one byte.
static int cann_code_of(int hccl_type) {
  static const std::map<int, int> codes = {{0, 2},  {1, 6}, {2, 3}, {3, 1}, {4, 0},   {5, 9},
                                           {6, 10}, {7, 4}, {8, 7}, {9, 8}, {10, 11}, {11, 27}};
  return codes.count(hccl_type) ? codes.at(hccl_type) : -1;
}

// Whether the call is not to run. It fails on its stream, as an error returned here would make
// torch_npu drop every later operator.
static bool is_refused(const std::string& function, int hccl_type, int reduction, Stream* stream) {
  for (const Rule& rule : rules_for(function)) {
    if (rule.position != reduction) continue;
    std::string refusal = objection(function, rule, cann_code_of(hccl_type), 0);
    if (refusal.empty()) continue;
    record_later({"refused", function, refusal});
    if (!is_strict()) return false;
    enqueue_failure(stream, "HCCL_E_NOT_SUPPORT: " + refusal + kAsTheChipWould);
    return true;
  }
  return false;
}

// `parts` has a row from each rank.
static at::Tensor combine(const at::Tensor& parts, int reduction) {
  if (reduction == kSum) return parts.sum(0);
  if (reduction == kProduct) return parts.prod(0);
  if (reduction == kMaximum) return parts.amax(0);
  TORCH_CHECK(reduction == kMinimum, "HCCL has no reduction ", reduction);
  return parts.amin(0);
}

struct Collective {
  Collective(Communicator* communicator, int hccl_type)
      : ranks(communicator->ranks), dtype(dtype_of(cann_code_of(hccl_type))) {}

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
  if (is_capturing(stream)) {
    note_collective(stream);
    enqueue(stream, std::move(collective));
    return kOk;
  }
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

static int exchange(const std::vector<Transfer>& transfers, Communicator* comm, Stream* stream) {
  Collective all(comm, 0);
  for (const Transfer& transfer : transfers) {
    Message message =
        Collective(comm, transfer.type).part(transfer.peer, transfer.buffer, transfer.count, 0);
    std::vector<Message>& messages = transfer.is_receive ? all.receives : all.sends;
    messages.push_back(message);
  }
  return launch(all, comm, stream);
}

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

// All the ranks are in this process, as under DataParallel. Each waits for the rest as it joins.
int HcclCommInitAll(int size, int*, Communicator** comms) {
  char name[64];
  HcclGetRootInfo(name);
  std::vector<std::future<int>> joins;
  for (int rank = 0; rank < size; ++rank) {
    joins.push_back(
        std::async(std::launch::async, HcclCommInitRootInfo, size, name, rank, comms + rank));
  }
  int status = kOk;
  for (std::future<int>& join : joins) status = std::max(status, join.get());
  return status;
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
  if (is_refused(__func__, type, op, stream)) return kOk;
  Collective collective(comm, type);
  for (int peer : collective.peers()) collective.send(peer, in, count);
  collective.reduce(out, count, op);
  return launch(collective, comm, stream);
}

int HcclReduce(void* in, void* out, uint64_t count, int type, int op, int root, Communicator* comm,
               Stream* stream) {
  if (is_refused(__func__, type, op, stream)) return kOk;
  Collective collective(comm, type);
  collective.send(root, in, count);
  if (comm->ranks->rank == root) collective.reduce(out, count, op);
  return launch(collective, comm, stream);
}

int HcclReduceScatter(void* in, void* out, uint64_t count, int type, int op, Communicator* comm,
                      Stream* stream) {
  if (is_refused(__func__, type, op, stream)) return kOk;
  Collective collective(comm, type);
  for (int peer : collective.peers()) collective.send(peer, in, count, peer * count);
  collective.reduce(out, count, op);
  return launch(collective, comm, stream);
}

int HcclReduceScatterV(void* in, uint64_t* counts, uint64_t* starts, void* out, uint64_t count,
                       int type, int op, Communicator* comm, Stream* stream) {
  if (is_refused(__func__, type, op, stream)) return kOk;
  Collective collective(comm, type);
  for (int peer : collective.peers()) collective.send(peer, in, counts[peer], starts[peer]);
  collective.reduce(out, count, op);
  return launch(collective, comm, stream);
}

int HcclBroadcast(void* buffer, uint64_t count, int type, int root, Communicator* comm,
                  Stream* stream) {
  if (is_refused(__func__, type, kNoReduction, stream)) return kOk;
  Collective collective(comm, type);
  if (comm->ranks->rank == root) {
    for (int peer : collective.peers()) collective.send(peer, buffer, count);
  }
  collective.receive(root, buffer, count);
  return launch(collective, comm, stream);
}

int HcclScatter(void* in, void* out, uint64_t count, int type, int root, Communicator* comm,
                Stream* stream) {
  if (is_refused(__func__, type, kNoReduction, stream)) return kOk;
  Collective collective(comm, type);
  if (comm->ranks->rank == root) {
    for (int peer : collective.peers()) collective.send(peer, in, count, peer * count);
  }
  collective.receive(root, out, count);
  return launch(collective, comm, stream);
}

int HcclAllGather(void* in, void* out, uint64_t count, int type, Communicator* comm,
                  Stream* stream) {
  if (is_refused(__func__, type, kNoReduction, stream)) return kOk;
  Collective collective(comm, type);
  for (int peer : collective.peers()) {
    collective.send(peer, in, count);
    collective.receive(peer, out, count, peer * count);
  }
  return launch(collective, comm, stream);
}

int HcclAllGatherV(void* in, uint64_t count, void* out, uint64_t* counts, uint64_t* starts,
                   int type, Communicator* comm, Stream* stream) {
  if (is_refused(__func__, type, kNoReduction, stream)) return kOk;
  Collective collective(comm, type);
  for (int peer : collective.peers()) {
    collective.send(peer, in, count);
    collective.receive(peer, out, counts[peer], starts[peer]);
  }
  return launch(collective, comm, stream);
}

int HcclAlltoAll(void* in, uint64_t in_count, int type, void* out, uint64_t out_count, int,
                 Communicator* comm, Stream* stream) {
  if (is_refused(__func__, type, kNoReduction, stream)) return kOk;
  Collective collective(comm, type);
  for (int peer : collective.peers()) collective.send(peer, in, in_count, peer * in_count);
  for (int peer : collective.peers()) collective.receive(peer, out, out_count, peer * out_count);
  return launch(collective, comm, stream);
}

int HcclAlltoAllV(void* in, uint64_t* in_counts, uint64_t* in_starts, int type, void* out,
                  uint64_t* out_counts, uint64_t* out_starts, int, Communicator* comm,
                  Stream* stream) {
  if (is_refused(__func__, type, kNoReduction, stream)) return kOk;
  Collective collective(comm, type);
  for (int peer : collective.peers()) collective.send(peer, in, in_counts[peer], in_starts[peer]);
  for (int peer : collective.peers())
    collective.receive(peer, out, out_counts[peer], out_starts[peer]);
  return launch(collective, comm, stream);
}

int HcclBatchSendRecv(Transfer* transfers, uint32_t length, Communicator* comm, Stream* stream) {
  for (uint32_t i = 0; i < length; ++i) {
    if (is_refused(__func__, transfers[i].type, kNoReduction, stream)) return kOk;
  }
  return exchange({transfers, transfers + length}, comm, stream);
}

int HcclSend(void* in, uint64_t count, int type, int to, Communicator* comm, Stream* stream) {
  if (is_refused(__func__, type, kNoReduction, stream)) return kOk;
  Transfer transfer{false, in, count, type, to};
  return exchange({transfer}, comm, stream);
}

int HcclRecv(void* out, uint64_t count, int type, int from, Communicator* comm, Stream* stream) {
  if (is_refused(__func__, type, kNoReduction, stream)) return kOk;
  Transfer transfer{true, out, count, type, from};
  return exchange({transfer}, comm, stream);
}

}  // extern "C"
}  // namespace sim
