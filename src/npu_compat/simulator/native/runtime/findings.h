// Where a chip would not do as the CPU does. report/_findings.py finds the user's line, and keeps
// the count.
#pragma once
#include <string>

namespace sim {

struct Finding {
  // "refused", "differs" or "cpu-fallback". Or else "raised", for a refusal that the program
  // gets in any mode; "suspect", for a call to ask the patches about; or "unchecked", if a kernel
  // could not be run.
  std::string kind;
  std::string operator_name;
  std::string detail;
  // The calls that led to it, as dispatch/outline.h writes them. The runtime knows of none.
  std::string calls;
};

// Whether to act as the chip does, rather than to go on with the CPU's values.
bool is_strict();

// On a thread that is not Python's, such as that of torch_npu's queue, this waits for the next.
void record(const Finding& finding);
void record_later(const Finding& finding);
// Records what has waited, and says whether there was any.
bool record_waiting_findings();
bool is_python_thread();
// How many calls this thread has found to be refused or to differ.
long faults_found();

// While one lives, this thread's operators are steps of the simulator's own, and are not checked.
struct Unchecked {
  Unchecked();
  ~Unchecked();
};
bool is_unchecked();

}  // namespace sim
