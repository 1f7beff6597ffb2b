#pragma once
#include "view.h"

namespace sim {

// Checks the call of an aclnn function against the chip's data, and gives CANN's status.
// `arguments` has the tensors in each of its arguments, in order.
int check_call(const std::string& function, const std::vector<Views>& arguments);

// Queues the failure of a function that has no arithmetic here, unless it is a trial's.
void fail_unless_in_trial(struct Stream* stream, const std::string& function);

}  // namespace sim
