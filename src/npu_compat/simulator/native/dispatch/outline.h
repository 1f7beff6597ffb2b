// A call as text, so that the report can ask afterwards whether a patch would have taken it.
#pragma once
#include "tensors.h"

namespace sim {

// A line of JSON, which report/_remedies.py reads.
std::string outline_of_call(const c10::OperatorHandle& op, Values arguments);

}  // namespace sim
