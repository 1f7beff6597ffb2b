#include "totals.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "device.h"
#include "state.h"

namespace sim {

// report/_totals.py makes the file, and reads it.
struct Totals {
  std::atomic<uint64_t> calls, unchecked_calls, peak_bytes[kMostDevices];
};

// With no report, or once that is written, the counts are kept for nobody.
static Totals* map_totals() {
  const char* folder = getenv("NPU_COMPAT_SIM_FINDINGS");
  int file = folder ? open((std::string(folder) + "/totals").c_str(), O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) return new Totals{};
  void* mapped = mmap(nullptr, sizeof(Totals), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return mapped == MAP_FAILED ? new Totals{} : static_cast<Totals*>(mapped);
}

static Totals& totals() {
  static Totals* mapped = map_totals();
  return *mapped;
}

void count_call(bool is_unchecked) {
  ++totals().calls;
  if (is_unchecked) ++totals().unchecked_calls;
}

void note_memory(int device, size_t bytes) {
  std::vector<int> visible = visible_devices();
  if (size_t(device) >= visible.size()) return;  // The program has since hidden it.
  std::atomic<uint64_t>& peak = totals().peak_bytes[visible[device]];
  uint64_t known = peak;
  while (known < bytes && !peak.compare_exchange_weak(known, bytes)) {
  }
}

extern "C" void simulator_count_unchecked_call() { count_call(true); }

}  // namespace sim
