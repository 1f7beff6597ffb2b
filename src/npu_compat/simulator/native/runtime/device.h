#pragma once
#include <vector>

namespace sim {

// The machine's number for each device that this process sees.
std::vector<int> visible_devices();

}  // namespace sim
