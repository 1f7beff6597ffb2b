// What a job's report says that it covered. All of the job's processes add to one mapped file.
#pragma once
#include <cstddef>

namespace sim {

// One call of the program's own on the device.
void count_call(bool is_unchecked);
// This process now holds so much of a device's memory.
void note_memory(int device, size_t bytes);

}  // namespace sim
