// What the report learns of every call, whichever door it comes in by.
#pragma once
#include <functional>

#include "operator.h"

namespace sim {

// Runs a door's work for a call that is on the stack. The outermost call is counted.
void visit_door(const c10::OperatorHandle& op, const Stack& stack,
                const std::function<void()>& work);

// Nothing has been learnt of what a chip would do with the call that is being visited.
void note_unchecked();

// It is false in a trial, and for the steps by which the simulator computes a call.
bool is_the_programs_call();

// `calls` are as outline.h writes them. In a graph's capture, the wait is refused.
void record_fallback(const std::string& name, const std::string& detail, const std::string& calls,
                     c10::Device device);

// A patch has been turned on or off, so Python must say again which operators are suspect.
void forget_suspects();

}  // namespace sim
