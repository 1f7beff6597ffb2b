#include "widen.h"

#include <set>

#include "runtime/findings.h"
#include "scratch.h"

namespace sim {

// Each step includes those before it.
enum Step { kAsGiven, kHalvesToFloat, kIntegersToLong, kNumbersToDouble };

static bool lacks_cpu_kernel(const c10::Error& error) {
  return error.msg().find("not implemented for") != std::string::npos;
}

// float16 or bfloat16, if that is the only floating dtype. Then no error can be about a mismatch,
// which CANN might refuse as well.
static std::optional<at::ScalarType> only_half_in(const Stack& arguments) {
  std::set<at::ScalarType> dtypes;
  for (const at::Tensor& tensor : tensors_in(arguments)) {
    if (is_on_npu(tensor) && tensor.is_floating_point()) dtypes.insert(tensor.scalar_type());
  }
  if (dtypes == std::set{at::kHalf} || dtypes == std::set{at::kBFloat16}) return *dtypes.begin();
  return std::nullopt;
}

// Integers are widened only where the chip's data says that it takes them.
static int last_step_for(const Operator& op, const Verdict& verdict, const Stack& arguments,
                         const c10::Error& error) {
  if (verdict.error || !verdict.fallbacks.empty()) return kAsGiven;
  bool is_listed = verdict.is_covered && lacks_cpu_kernel(error);
  if (verdict.is_accepted() && (is_listed || op.traits.takes_more_dtypes)) return kNumbersToDouble;
  return only_half_in(arguments) ? kHalvesToFloat : kAsGiven;
}

static at::ScalarType wider(at::ScalarType dtype, const std::string& parameter, int step) {
  if (dtype == at::kHalf || dtype == at::kBFloat16) return at::kFloat;
  if (dtype == at::kComplexHalf) return at::kComplexFloat;
  bool is_mask = parameter == "mask" || parameter == "condition";
  bool is_whole = c10::isIntegralType(dtype, /*includeBool=*/true);
  if (step < kIntegersToLong || is_mask || !is_whole) return dtype;
  bool is_index = parameter.starts_with("ind") || parameter == "target" || parameter == "offsets";
  return step < kNumbersToDouble || is_index ? at::kLong : at::kDouble;
}

// In the chip's dtype if a trial has shown that, and otherwise in the operands'.
static at::Tensor narrowed(const at::Tensor& result, const Verdict& verdict, size_t index,
                           std::optional<at::ScalarType> half) {
  if (!result.defined()) return result;
  if (index < verdict.results.size() && verdict.results[index].dtype != at::ScalarType::Undefined) {
    return converted(result, verdict.results[index].dtype);
  }
  return half && result.scalar_type() == at::kFloat ? converted(result, *half) : result;
}

// An operand that is written gets its values back.
static void compute_at(int step, const Operator& op, const Verdict& verdict, Stack& call,
                       const std::function<void(Stack*)>& compute) {
  const c10::FunctionSchema& schema = op.handle.schema();
  std::optional<at::ScalarType> half = only_half_in(call);
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  for (size_t i = 0; i < call.size(); ++i) {
    const c10::Argument& parameter = schema.arguments()[i];
    // With these, softmax asks for a cast that is now made already.
    if (parameter.name() == "half_to_float") call[i] = false;
    if (parameter.name() == "input_dtype") call[i] = at::kFloat;
    map_tensors(call[i], [&](const at::Tensor& given) {
      if (!is_on_npu(given)) return given;
      at::Tensor wide = converted(given, wider(given.scalar_type(), parameter.name(), step));
      if (is_written(parameter)) written.emplace_back(given, wide);
      return wide;
    });
  }
  compute(&call);
  for (const auto& [given, wide] : written) given.resize_(wide.sizes()).copy_(wide);
  size_t index = 0;
  for (IValue& value : call) {
    map_tensors(value, [&](const at::Tensor& result) {
      size_t own_index = index++;
      for (const auto& [given, wide] : written) {
        if (wide.is_same(result)) return given;
      }
      return narrowed(result, verdict, own_index, half);
    });
  }
}

// Pushes the results of the first step that works, and says whether one did.
static bool try_steps(int first, int last, const Operator& op, Verdict& verdict,
                      const Stack& arguments, Stack* stack,
                      const std::function<void(Stack*)>& compute) {
  for (int step = first; step <= last; ++step) {
    Stack call = arguments;
    try {
      with_scratch([&] { compute_at(step, op, verdict, call, compute); });
    } catch (const c10::Error&) {
      continue;
    }
    verdict.widening = step;
    stack->insert(stack->end(), call.begin(), call.end());
    return true;
  }
  return false;
}

void compute_widening(const Operator& op, Verdict& verdict, Stack* stack,
                      const std::function<void(Stack*)>& compute) {
  Stack arguments = torch::jit::pop(*stack, op.handle.schema().arguments().size());
  int known = verdict.widening;
  if (op.traits.rounds_only_once && is_strict() && only_half_in(arguments)) known = kHalvesToFloat;
  if (known != kAsGiven && try_steps(known, known, op, verdict, arguments, stack, compute)) return;
  try {
    Stack call = arguments;
    compute(&call);
    stack->insert(stack->end(), call.begin(), call.end());
  } catch (c10::Error& error) {
    int last = last_step_for(op, verdict, arguments, error);
    if (try_steps(kHalvesToFloat, last, op, verdict, arguments, stack, compute)) return;
    if (lacks_cpu_kernel(error) && !verdict.error && verdict.fallbacks.empty()) {
      error.add_context(
          "a chip may take this dtype, but npu-compat's simulator computes on the CPU");
    }
    throw;
  }
}

}  // namespace sim
