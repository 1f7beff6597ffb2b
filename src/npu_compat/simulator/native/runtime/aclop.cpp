// The older operator interface. torch_npu's own copies use it for private formats, and in JIT mode.
#include <ATen/ops/constant_pad_nd.h>

#include "chip.h"
#include "run.h"
#include "stand_ins.h"
#include "streams.h"
#include "trial.h"

namespace sim {

struct Buffer {
  char* data;
  size_t size;
};

using Inputs = const std::vector<Stored>&;

static Dims numbers(const Stored& input) {
  at::Tensor values = input.read().to(at::kLong).contiguous();
  return Dims(values.data_ptr<int64_t>(), values.data_ptr<int64_t>() + values.numel());
}

// The view that the three inputs after a storage describe: sizes, strides and an offset.
static at::Tensor strided(Inputs inputs, int first) {
  const Stored& base = inputs[first];
  Dims sizes = numbers(inputs[first + 1]), strides = numbers(inputs[first + 2]);
  int64_t offset = numbers(inputs[first + 3])[0];
  if (!is_base_format(base.format)) return base.read().as_strided(sizes, strides, offset);
  char* start = reach(base.data) + offset * c10::elementSize(base.dtype);
  return at::from_blob(start, sizes, strides, base.dtype);
}

static at::Tensor cast_format(Inputs inputs) {
  count("layout_casts");
  return inputs[0].read();
}

static at::Tensor slice(Inputs inputs) {
  at::Tensor result = inputs[0].read();
  Dims starts = numbers(inputs[1]), sizes = numbers(inputs[2]);
  for (size_t i = 0; i < starts.size(); ++i) result = result.narrow(i, starts[i], sizes[i]);
  return result;
}

static at::Tensor strided_slice(Inputs inputs) {
  at::Tensor result = inputs[0].read();
  Dims starts = numbers(inputs[1]), ends = numbers(inputs[2]), steps = numbers(inputs[3]);
  for (size_t i = 0; i < starts.size(); ++i) result = result.slice(i, starts[i], ends[i], steps[i]);
  return result;
}

// CANN lists the padding from the first dimension, and torch from the last.
static at::Tensor pad(Inputs inputs) {
  Dims pairs = numbers(inputs[1]), backwards;
  for (int i = pairs.size() - 2; i >= 0; i -= 2) {
    backwards.insert(backwards.end(), {pairs[i], pairs[i + 1]});
  }
  return at::constant_pad_nd(inputs[0].read(), backwards, inputs[2].read().item());
}

// It writes its first input, and leaves nothing more to write.
static at::Tensor view_copy(Inputs inputs) {
  TORCH_CHECK(is_base_format(inputs[0].format), "ViewCopy into a private format", kIsNotModelled);
  strided(inputs, 0).copy_(strided(inputs, 4));
  return at::empty({0});
}

static auto& single_operators = *new std::map<std::string, at::Tensor (*)(Inputs)>{
    {"Identity", cast_format},
    {"TransData", cast_format},
    {"Cast", [](Inputs inputs) { return inputs[0].read(); }},
    {"AsStrided", [](Inputs inputs) { return strided(inputs, 0); }},
    {"BroadcastTo", [](Inputs inputs) { return inputs[0].read().expand(numbers(inputs[1])); }},
    {"Transpose", [](Inputs inputs) { return inputs[0].read().permute(numbers(inputs[1])); }},
    {"Fill", [](Inputs inputs) { return inputs[1].read().reshape({}).expand(numbers(inputs[0])); }},
    {"ZerosLike",
     [](Inputs inputs) { return at::zeros(inputs[0].logical_shape, inputs[0].dtype); }},
    {"Slice", slice},
    {"StridedSlice", strided_slice},
    {"PadV3", pad},
    {"ViewCopy", view_copy},
};

extern "C" {

SUCCEEDS(aclSetTensorDescName)
SUCCEEDS(aclSetTensorPlaceMent)
SUCCEEDS(aclopDestroyAttr)
SUCCEEDS(aclopSetAttrBool)
SUCCEEDS(aclopSetAttrDataType)
SUCCEEDS(aclopSetAttrFloat)
SUCCEEDS(aclopSetAttrInt)
SUCCEEDS(aclopSetAttrListBool)
SUCCEEDS(aclopSetAttrListFloat)
SUCCEEDS(aclopSetAttrListInt)
SUCCEEDS(aclopSetAttrListListInt)
SUCCEEDS(aclopSetAttrString)

void* aclopCreateAttr() { return &single_operators; }  // None is needed; any address will do.

struct Description : Stored {
  int type;
};

Description* aclCreateTensorDesc(int type, int rank, const int64_t* dims, int format) {
  Dims shape(dims, dims + rank);
  return new Description{{dtype_of(type), shape, shape, format}, type};
}
void aclDestroyTensorDesc(Description* description) { delete description; }

int aclGetTensorDescType(Description* description) { return description->type; }
int aclGetTensorDescFormat(Description* description) { return description->format; }
size_t aclGetTensorDescNumDims(Description* description) { return description->shape.size(); }

int aclGetTensorDescDimV2(Description* description, size_t axis, int64_t* size) {
  *size = description->shape.at(axis);
  return kOk;
}

int aclSetTensorFormat(Description* description, int format) {
  description->format = format;
  return kOk;
}

int aclSetTensorShape(Description* description, int rank, const int64_t* dims) {
  description->shape.assign(dims, dims + rank);
  return kOk;
}

Buffer* aclCreateDataBuffer(char* data, size_t size) { return new Buffer{data, size}; }
int aclDestroyDataBuffer(Buffer* buffer) {
  delete buffer;
  return kOk;
}

// The compiler's checks are not public. Only a dtype that the chip lacks altogether is refused.
static void try_in_jit_mode(const char* name, const std::vector<Description*>& inputs) {
  current_trial->is_inconclusive = true;
  for (const Rule& rule : rules_for("jit")) {
    for (const Description* input : inputs) {
      if (current_trial->refusal.empty())
        current_trial->refusal = objection(name, rule, input->type, 0);
    }
  }
}

// Even the operators above, whose attributes are not read, would not do for every kernel.
static int end_run(const char* name) {
  if (!has_met_a_gap()) current_run->gap = c10::str("torch_npu calls the aclop kernel ", name);
  return kOk;
}

// It never returns an error: torch_npu would then drop every later operator in silence.
int aclopCompileAndExecute(const char* name, int input_count, Description** descriptions,
                           Buffer** buffers, int, Description** outputs, Buffer** output_buffers,
                           void*, int, int, const char*, Stream* stream) {
  if (current_run && !current_trial) return end_run(name);
  auto found = single_operators.find(name);
  if (found == single_operators.end()) {
    if (current_trial) try_in_jit_mode(name, {descriptions, descriptions + input_count});
    fail_unless_in_trial(stream, name);
    return kOk;
  }
  if (current_trial) return kOk;
  std::vector<Stored> inputs;
  std::vector<at::Tensor> from_host;  // The caller frees these when this returns.
  for (int i = 0; i < input_count; ++i) {
    Stored& input = inputs.emplace_back(*descriptions[i]);
    input.data = buffers[i]->data;
    if (reach(input.data) == input.data) {
      from_host.push_back(input.read().clone());
      input.data = static_cast<char*>(from_host.back().data_ptr());
    }
  }
  Stored output = *outputs[0];
  output.data = output_buffers[0]->data;
  // An output is described by its view's shape, but a format is cast for the whole storage.
  if (found->second == cast_format) output.logical_shape = inputs[0].logical_shape;
  enqueue(stream, [run = found->second, inputs, from_host, output] { output.write(run(inputs)); });
  return kOk;
}

// This one is for results whose shapes depend on values, of which none is modelled.
int aclopCompileAndExecuteV2(const char* name, int input_count, Description** descriptions,
                             Buffer**, int, Description**, Buffer**, void*, int, int, const char*,
                             Stream* stream) {
  if (current_run && !current_trial) return end_run(name);
  if (current_trial) try_in_jit_mode(name, {descriptions, descriptions + input_count});
  fail_unless_in_trial(stream, name);
  return kOk;
}

}  // extern "C"
}  // namespace sim
