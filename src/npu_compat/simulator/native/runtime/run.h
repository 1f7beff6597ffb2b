// With `--kernels`, torch_npu's own kernel for an operator really runs, and each aclnn function
// that it calls is computed from a formula. A run is one such operator, on one thread.
#pragma once
#include <cstdint>
#include <string>

namespace sim {

// Whether operators are run that way.
bool runs_kernels();

struct Run {
  // Why it cannot give values, if it cannot. The runtime then does no more work for it.
  std::string gap;
  // Why a call was refused, if one was, and the calls through which that came back out.
  std::string refusal, refused_calls;
};

// This thread's innermost run, or null.
extern thread_local Run* current_run;

// Makes a run, or none, the current one while it lives.
class RunGuard {
 public:
  explicit RunGuard(Run* run);
  ~RunGuard();

 private:
  Run* outer_;
};

inline bool has_met_a_gap() { return current_run && !current_run->gap.empty(); }

// The call of an aclnn function, as the processor passes it. Floats and doubles travel apart from
// all else, and each keeps its order. What lies beyond the function's own arguments means nothing.
struct FunctionCall {
  static constexpr int kMostWords = 48;
  const char* function;
  uintptr_t words[kMostWords];
  const double* floats;
};

// Computes a call for the current run, and gives CANN's status. dispatch/functions.cpp sets it.
extern int (*compute_function)(const FunctionCall& call);

}  // namespace sim
