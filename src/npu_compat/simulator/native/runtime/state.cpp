#include "state.h"

#include <atomic>
#include <cstdlib>
#include <map>

namespace sim {

thread_local int current_device = -1;
thread_local std::string recent_error;

static auto& counters = []() -> auto& {
  auto& all = immortal<std::map<std::string, std::atomic<long>, std::less<>>>();
  for (auto name : {"d2h_pinned_bytes", "d2h_pageable_bytes", "h2d_bytes", "d2d_bytes", "copies",
                    "pinned_allocated_bytes", "pinned_live_bytes", "device_live_bytes", "syncs",
                    "device_syncs", "layout_casts", "ipc_imports", "opened_devices"}) {
    all[name] = 0;
  }
  return all;
}();

void count(const char* name, long amount) { counters.find(name)->second += amount; }

std::string setting(const std::string& name, const char* fallback) {
  std::string value;
  const char* text = getenv(("NPU_COMPAT_SIM_" + name).c_str());
  for (char letter : std::string(text ? text : "")) {
    if (!isspace(letter) && letter != '"' && letter != '\'') value += toupper(letter);
  }
  return value.empty() ? fallback : value;
}

extern "C" long hostcann_counter(const char* name) {
  auto found = counters.find(name);
  return found == counters.end() ? -1 : found->second.load();
}

}  // namespace sim
