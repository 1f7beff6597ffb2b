// What the whole runtime shares: status codes, its lock, its counters and its one work queue.
#pragma once
#include <cstdlib>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>

namespace sim {

constexpr int kOk = 0, kBadParameter = 107000, kBadDevice = 107001, kNoContext = 107002;
constexpr int kUnsupported = 207000, kOutOfMemory = 207001, kDriverError = 507899;

using Work = std::function<void()>;

// Global state is never destroyed: torch_npu calls in during static destruction.
inline std::recursive_mutex& mutex = *new std::recursive_mutex;
inline std::deque<Work>& queue = *new std::deque<Work>;
inline std::map<std::string, long>& counters = *new std::map<std::string, long>{
    {"d2h_pinned_bytes", 0}, {"d2h_pageable_bytes", 0},     {"h2d_bytes", 0},
    {"d2d_bytes", 0},        {"pinned_allocated_bytes", 0}, {"pinned_live_bytes", 0},
    {"syncs", 0},            {"device_syncs", 0},           {"device_live_bytes", 0},
    {"layout_casts", 0},     {"ipc_imports", 0}};

struct Lock : std::lock_guard<std::recursive_mutex> {
  Lock() : lock_guard(mutex) {}
};

inline void count(const char* name, long amount = 1) {
  Lock lock;
  counters.at(name) += amount;
}

// Work waits until something synchronises, so a missing synchronisation shows as stale data.
inline int enqueue(Work work) {
  Lock lock;
  queue.push_back(std::move(work));
  return kOk;
}

inline int drain() {
  Lock lock;
  while (!queue.empty()) {
    Work work = std::move(queue.front());
    queue.pop_front();
    work();
  }
  return kOk;
}

inline const char* setting(const char* name, const char* fallback) {
  const char* value = getenv(name);
  return value && *value ? value : fallback;
}

}  // namespace sim

// A call that has no effect to model.
#define SUCCEEDS(name) \
  int name() { return sim::kOk; }
