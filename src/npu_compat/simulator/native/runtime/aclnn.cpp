// The aclnn operators that torch_npu's own copies and collectives call directly.
// Each takes two calls: one plans the work, and one queues it.
#include <ATen/ops/complex.h>
#include <ATen/ops/constant_pad_nd.h>

#include "stand_ins.h"
#include "streams.h"

// Defines the second call of an operator.
#define QUEUES_ITS_WORK(name)                             \
  int name(void*, uint64_t, Work* work, Stream* stream) { \
    enqueue(stream, std::move(*work));                    \
    delete work;                                          \
    return kOk;                                           \
  }

namespace sim {

// Ends the first call of an operator, whose arguments got this status.
static int planned(int status, Work work, uint64_t* workspace, Work** plan) {
  *workspace = 0;
  if (status == kOk) *plan = new Work(std::move(work));
  return status;
}

static Work copying(View to, View from) {
  return [=] {
    count("d2d_bytes", c10::multiply_integers(to.sizes) * c10::elementSize(to.storage.dtype));
    count("copies");
    to.write(from.read());
  };
}

static Work filling(View to, at::Scalar value) {
  return [=] { to.write(at::empty({}, to.storage.dtype).fill_(value)); };
}

static int check_cast(View* from, View* to) { return check_call("aclnnCast", {{from}, {}, {to}}); }

extern "C" {

QUEUES_ITS_WORK(aclnnInplaceCopy)
QUEUES_ITS_WORK(aclnnCast)
QUEUES_ITS_WORK(aclnnInplaceFillScalar)
QUEUES_ITS_WORK(aclnnInplaceZero)
QUEUES_ITS_WORK(aclnnInplaceOne)
QUEUES_ITS_WORK(aclnnComplex)
QUEUES_ITS_WORK(aclnnConstantPadNd)

// Between two dtypes, CANN's copy calls its cast.
int aclnnInplaceCopyGetWorkspaceSize(View* to, View* from, uint64_t* workspace, Work** plan) {
  bool is_cast = to->type != from->type;
  int status = is_cast ? check_cast(from, to) : check_call("aclnnInplaceCopy", {{to}, {from}});
  return planned(status, copying(*to, *from), workspace, plan);
}

int aclnnCastGetWorkspaceSize(View* from, int, View* to, uint64_t* workspace, Work** plan) {
  return planned(check_cast(from, to), copying(*to, *from), workspace, plan);
}

int aclnnInplaceFillScalarGetWorkspaceSize(View* to, at::Scalar* value, uint64_t* workspace,
                                           Work** plan) {
  int status = check_call("aclnnInplaceFillScalar", {{to}});
  return planned(status, filling(*to, *value), workspace, plan);
}

int aclnnInplaceZeroGetWorkspaceSize(View* to, uint64_t* workspace, Work** plan) {
  return planned(check_call("aclnnInplaceZero", {{to}}), filling(*to, 0), workspace, plan);
}

int aclnnInplaceOneGetWorkspaceSize(View* to, uint64_t* workspace, Work** plan) {
  return planned(check_call("aclnnInplaceOne", {{to}}), filling(*to, 1), workspace, plan);
}

int aclnnComplexGetWorkspaceSize(View* real, View* imaginary, View* to, uint64_t* workspace,
                                 Work** plan) {
  int status = check_call("aclnnComplex", {{real}, {imaginary}, {to}});
  Work work = [real = *real, imaginary = *imaginary, to = *to] {
    to.write(at::complex(real.read(), imaginary.read()));
  };
  return planned(status, work, workspace, plan);
}

int aclnnConstantPadNdGetWorkspaceSize(View* from, Dims* pad, at::Scalar* value, View* to,
                                       uint64_t* workspace, Work** plan) {
  int status = check_call("aclnnConstantPadNd", {{from}, {}, {}, {to}});
  Work work = [from = *from, pad = *pad, value = *value, to = *to] {
    to.write(at::constant_pad_nd(from.read(), pad, value));
  };
  return planned(status, work, workspace, plan);
}

}  // extern "C"
}  // namespace sim
