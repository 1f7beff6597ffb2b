#include "run.h"

#include <utility>

namespace sim {

thread_local Run* current_run = nullptr;
int (*compute_function)(const FunctionCall&) = nullptr;

bool runs_kernels() { return compute_function != nullptr; }

extern "C" int simulator_runs_kernels() { return runs_kernels(); }

RunGuard::RunGuard(Run* run) : outer_(std::exchange(current_run, run)) {}
RunGuard::~RunGuard() { current_run = outer_; }

}  // namespace sim
