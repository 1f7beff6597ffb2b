// The calls that come in by no door, since the device has no kernel for them at all.
#pragma once

namespace sim {

constexpr char kHasNoKernel[] = "torch_npu has no kernel, so it waits and copies both ways";

// Call it after the doors are made, as they keep torch_npu's own fallback.
void watch_fallbacks();

}  // namespace sim
