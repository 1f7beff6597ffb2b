// Tests the condition of a `Kernel` edit, so that a call which does not meet it never enters
// Python. The conditions are those of conditions.py, in the words that encoding.py writes.
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <atomic>
#include <cmath>
#include <functional>
#include <map>
#include <sstream>
#include <torch/csrc/distributed/c10d/Types.hpp>

namespace {

using c10::DispatchKey;
using c10::IValue;
using torch::jit::Stack;

// A bit for each watched operator that this thread is in.
thread_local uint64_t marks = 0;

struct Call {
  const IValue* arguments;
  // A size was symbolic, as under torch.compile. Only Python can ask about those.
  bool is_undecided = false;
};

using Test = std::function<bool(Call&)>;
using TensorTest = std::function<bool(const at::Tensor&, Call&)>;

template <class Value>
Value read(std::istream& words) {
  Value value{};
  words >> value;
  TORCH_CHECK(words, "a condition is cut short");
  return value;
}

// A count, and then so many items.
template <class Reader>
auto read_list(std::istream& words, Reader read_item) {
  std::vector<decltype(read_item(words))> items;
  for (int count = read<int>(words); count > 0; --count) items.push_back(read_item(words));
  return items;
}

// Null unless it is a dense tensor. A Python number comes as a tensor too, and does not count.
const at::Tensor* dense_tensor(const IValue& value) {
  if (!value.isTensor()) return nullptr;
  const at::Tensor& tensor = value.toTensor();
  if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) return nullptr;
  return tensor.layout() == at::kStrided && !tensor.is_nested() ? &tensor : nullptr;
}

bool has_plain_sizes(const at::Tensor& tensor, Call& call) {
  bool is_symbolic = tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  call.is_undecided |= is_symbolic;
  return !is_symbolic;
}

bool is_batched(const at::Tensor& tensor) {
  for (int64_t axis = 0; axis < tensor.dim() - 2; ++axis) {
    if (tensor.size(axis) != 1) return true;
  }
  return false;
}

TensorTest read_trait(std::istream& words) {
  using Tensor = const at::Tensor&;
  const std::map<std::string, TensorTest> traits = {
      {"on_npu", [](Tensor x, Call&) { return x.device().type() == c10::kPrivateUse1; }},
      {"on_cpu", [](Tensor x, Call&) { return x.device().is_cpu(); }},
      {"non_contiguous",
       [](Tensor x, Call& call) { return has_plain_sizes(x, call) && !x.is_contiguous(); }},
      {"conjugated", [](Tensor x, Call&) { return x.is_conj(); }},
      {"negated", [](Tensor x, Call&) { return x.is_neg(); }},
      {"empty", [](Tensor x, Call& call) { return has_plain_sizes(x, call) && x.numel() == 0; }},
      {"batched", [](Tensor x, Call& call) { return has_plain_sizes(x, call) && is_batched(x); }},
      {"wanting_a_gradient",
       [](Tensor x, Call&) { return x.requires_grad() && c10::GradMode::is_enabled(); }},
      {"having_a_tangent", [](Tensor x, Call&) { return x._fw_grad(0).defined(); }},
      {"without_memory", [](Tensor x, Call&) { return x._is_zerotensor(); }},
  };
  return traits.at(read<std::string>(words));
}

// `dtypes` has a bit for each of torch's numbers for a dtype.
bool is_among(c10::ScalarType dtype, uint64_t dtypes) { return dtypes >> int(dtype) & 1; }

struct Operand {
  std::vector<int> positions;
  bool is_only_the_first;
  uint64_t dtypes;
  int64_t least_dimensions, most_dimensions;
  std::vector<TensorTest> traits;

  bool fits(const at::Tensor& tensor, Call& call) const {
    if (!is_among(tensor.scalar_type(), dtypes)) return false;
    int64_t dimensions = tensor.dim();
    if (dimensions < least_dimensions || dimensions > most_dimensions) return false;
    for (const TensorTest& trait : traits) {
      if (!trait(tensor, call)) return false;
    }
    return true;
  }

  bool operator()(Call& call) const {
    for (int position : positions) {
      const IValue& argument = call.arguments[position];
      auto items = argument.isList() ? argument.toListRef() : c10::ArrayRef<IValue>(&argument, 1);
      for (const IValue& item : items) {
        const at::Tensor* tensor = dense_tensor(item);
        if (!tensor) continue;
        if (fits(*tensor, call)) return true;
        if (is_only_the_first) return false;
      }
    }
    return false;
  }
};

// Braces make C++ read the fields in their order.
Test read_operand(std::istream& words) {
  return Operand{read_list(words, read<int>), read<bool>(words),    read<uint64_t>(words),
                 read<int64_t>(words),        read<int64_t>(words), read_list(words, read_trait)};
}

Test read_given(std::istream& words) {
  return [position = read<int>(words)](Call& call) {
    const IValue& value = call.arguments[position];
    return !value.isNone() && (!value.isTensor() || value.toTensor().defined());
  };
}

// A dtype or a memory format comes as its number.
Test read_number(std::istream& words) {
  int position = read<int>(words);
  return [position, numbers = read_list(words, read<double>)](Call& call) {
    const IValue& value = call.arguments[position];
    if (!value.isInt() && !value.isDouble() && !value.isBool()) return false;
    double number = value.toScalar().toDouble();
    return std::find(numbers.begin(), numbers.end(), number) != numbers.end();
  };
}

Test read_fractional(std::istream& words) {
  return [position = read<int>(words)](Call& call) {
    const IValue& value = call.arguments[position];
    return value.isDouble() && value.toDouble() != std::floor(value.toDouble());
  };
}

Test read_reduction(std::istream& words) {
  int position = read<int>(words);
  return [position, numbers = read_list(words, read<int>)](Call& call) {
    auto capsule = call.arguments[position].toObjectRef().getSlot(0).toCapsule();
    int number = static_cast<const c10d::ReduceOp&>(*capsule).op_;
    return std::find(numbers.begin(), numbers.end(), number) != numbers.end();
  };
}

Test read_longer(std::istream& words) {
  int position = read<int>(words);
  return [position, length = read<size_t>(words)](Call& call) {
    const IValue& value = call.arguments[position];
    return value.isList() && value.toListRef().size() > length;
  };
}

constexpr int64_t kNoSize = -1;

// An argument's position and an axis, or a position of -1 and the size itself.
std::function<int64_t(Call&)> read_size(std::istream& words) {
  int position = read<int>(words);
  return [position, number = read<int64_t>(words)](Call& call) {
    if (position < 0) return number;
    const at::Tensor* tensor = dense_tensor(call.arguments[position]);
    if (!tensor || number < -tensor->dim() || number >= tensor->dim()) return kNoSize;
    return has_plain_sizes(*tensor, call) ? tensor->size(number) : kNoSize;
  };
}

template <class Comparison>
Test read_sizes(std::istream& words) {
  auto first = read_size(words);
  return [first, second = read_size(words)](Call& call) {
    int64_t size = first(call), other = second(call);
    return size != kNoSize && other != kNoSize && Comparison()(size, other);
  };
}

Test read_default_dtype(std::istream& words) {
  return [dtypes = read<uint64_t>(words)](Call&) {
    return is_among(c10::get_default_dtype_as_scalartype(), dtypes);
  };
}

Test read_deterministic(std::istream&) {
  return [](Call&) { return at::globalContext().deterministicAlgorithms(); };
}

Test read_within(std::istream& words) {
  return [mark = read<uint64_t>(words)](Call&) { return (marks & mark) != 0; };
}

Test read_test(std::istream& words);

// One part that is `decisive` settles it: true for "any", and false for "all".
template <bool decisive>
Test read_joined(std::istream& words) {
  return [parts = read_list(words, read_test)](Call& call) {
    for (const Test& part : parts) {
      if (part(call) == decisive) return decisive;
    }
    return !decisive;
  };
}

Test read_not(std::istream& words) {
  return [part = read_test(words)](Call& call) { return !part(call); };
}

Test read_test(std::istream& words) {
  static const std::map<std::string, Test (*)(std::istream&)> readers = {
      {"any", read_joined<true>},
      {"all", read_joined<false>},
      {"not", read_not},
      {"operand", read_operand},
      {"given", read_given},
      {"number", read_number},
      {"fractional", read_fractional},
      {"reduction", read_reduction},
      {"longer", read_longer},
      {"same_size", read_sizes<std::equal_to<>>},
      {"larger_size", read_sizes<std::greater<>>},
      {"default_dtype", read_default_dtype},
      {"deterministic", read_deterministic},
      {"within", read_within},
  };
  return readers.at(read<std::string>(words))(words);
}

// No test is ever freed, as another thread may be in it. Equal ones are shared.
const Test* test_for(const std::string& text) {
  static auto& tests = *new std::map<std::string, Test>;
  auto found = tests.find(text);
  if (found != tests.end()) return &found->second;
  std::istringstream words(text);
  return &tests.emplace(text, read_test(words)).first->second;
}

// What some tensor must be if a condition is to hold. It spares nearly every call the walk through
// a test, whose cost is in fetching its parts from memory.
struct Screen {
  std::atomic<uint64_t> dtypes;
  // Tensors of so many dimensions get through whatever their dtype. With 0, so does every call.
  std::atomic<int64_t> least_dimensions;

  bool lets_through(c10::ArrayRef<IValue> values) const {
    if (least_dimensions == 0) return true;
    for (const IValue& value : values) {
      if (value.isList() && lets_through(value.toListRef())) return true;
      if (!value.isTensor() || !value.toTensor().defined()) continue;
      const at::Tensor& tensor = value.toTensor();
      if (is_among(tensor.scalar_type(), dtypes) || tensor.dim() >= least_dimensions) return true;
    }
    return false;
  }
};

// The newest torch has no names for dimensions.
template <class Tensor>
auto has_names(const Tensor& tensor, int) -> decltype(tensor.has_names()) {
  return tensor.defined() && tensor.has_names();
}
[[maybe_unused]] bool has_names(const at::Tensor&, ...) { return false; }

// Python could hand such a tensor to no kernel, not even to the original.
bool has_named_tensors(c10::ArrayRef<IValue> values) {
  for (const IValue& value : values) {
    if (value.isList() && has_named_tensors(value.toListRef())) return true;
    if (value.isTensor() && has_names(value.toTensor(), 0)) return true;
  }
  return false;
}

// One operator under one key. It is never freed either. What every call reads is first.
struct Gate {
  std::atomic<uint64_t> mark;
  size_t argument_count;
  Screen screen;
  c10::KernelFunction original;
  std::atomic<const Test*> test;
  DispatchKey key, wrapper_key;
  std::vector<c10::RegistrationHandleRAII> registrations;

  void pass(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    if (!original.isFallthrough()) return original.callBoxed(op, keys, stack);
    // Old releases have such a kernel for autograd.
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, key), stack);
  }

  void choose(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    Call call{stack->data() + stack->size() - argument_count};
    c10::ArrayRef<IValue> arguments = torch::jit::last(*stack, argument_count);
    if (screen.lets_through(arguments) && ((*test)(call) || call.is_undecided)) {
      if (!has_named_tensors(arguments)) return op.callBoxedForDispatchKey(wrapper_key, *stack);
      // Stock torch's composition is the one remedy that needs no Python.
      DispatchKey composition = DispatchKey::CompositeImplicitAutograd;
      if (op.hasKernelForDispatchKey(composition)) {
        return op.callBoxedForDispatchKey(composition, *stack);
      }
    }
    pass(op, keys, stack);
  }

  void enter(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    if (!mark) return choose(op, keys, stack);
    struct Restored {
      uint64_t before = marks;
      ~Restored() { marks = before; }
    } restored;
    marks |= mark;
    choose(op, keys, stack);
  }
};

template <auto method>
struct Kernel : c10::OperatorKernel {
  explicit Kernel(const Gate* gate) : gate(gate) {}
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    (gate->*method)(op, keys, stack);
  }
  const Gate* gate;
};

template <auto method>
void put(Gate* gate, const c10::OperatorHandle& op, DispatchKey key) {
  auto kernel = c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Kernel<method>>(gate));
  gate->registrations.push_back(c10::Dispatcher::singleton().registerImpl(
      op.operator_name(), key, std::move(kernel), {}, nullptr, "registered at npu_compat's gate"));
}

// torch warns that a kernel is replaced.
class NoWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

// Null, or the message of what the work threw.
template <class Work>
const char* error_of(Work work) {
  static auto& message = *new std::string;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace

// Python holds its lock while it calls these, so they never run at once.
extern "C" {

Gate* gate_new() { return new Gate{}; }

// The wrapper is to be under `wrapper_key`, and finds the original under `original_key`.
const char* gate_put_up(Gate* gate, const char* name, const char* overload, int key,
                        int wrapper_key, int original_key) {
  return error_of([&] {
    NoWarnings no_warnings;
    c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
    gate->argument_count = op.schema().arguments().size();
    gate->key = DispatchKey(key);
    gate->wrapper_key = DispatchKey(wrapper_key);
    gate->original = op.operatorDef_->op.lookup(c10::DispatchKeySet(gate->key));
    gate->test = test_for("any 0");
    put<&Gate::pass>(gate, op, DispatchKey(original_key));
    put<&Gate::enter>(gate, op, gate->key);
  });
}

const char* gate_set_condition(Gate* gate, const char* condition, uint64_t mark, uint64_t dtypes,
                               int64_t least_dimensions) {
  return error_of([&] {
    gate->screen.least_dimensions = 0;  // Meanwhile, another thread's call takes the whole test.
    gate->test = test_for(condition);
    gate->mark = mark;
    gate->screen.dtypes = dtypes;
    gate->screen.least_dimensions = least_dimensions;
  });
}

void gate_take_down(Gate* gate) { gate->registrations.clear(); }

uint64_t gate_marks() { return marks; }

}  // extern "C"
