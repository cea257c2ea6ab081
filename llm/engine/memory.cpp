#include "engine/memory.hpp"

#include <algorithm>
#include <fstream>

namespace tegula::llm {
namespace {

/// What the system can give without swapping, or the container's limit if that is less.
int64_t available_host_bytes() {
  int64_t bytes = 0;
  std::ifstream table("/proc/meminfo");
  for (std::string word; table >> word;) {
    if (word == "MemAvailable:" && table >> bytes) bytes *= 1024;
  }
  if (int64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) bytes = std::min(bytes, limit);
  return bytes;
}

}  // namespace

bool is_out_of_memory(const Error& error) {
  return std::string_view(error.what()).find("out of memory") != std::string_view::npos;
}

bool can_allocate(const Device& device, int64_t bytes) try {
  allocate<uint8_t>(device, {bytes});
  return true;
} catch (const Error& error) {
  if (!is_out_of_memory(error)) throw;
  return false;
}

int64_t pages_that_fit(const Device& device, int64_t page_bytes, int64_t least, int64_t most) {
  if (most <= least) return least;
  if (!device.is_gpu()) return std::clamp(available_host_bytes() / 4 / page_bytes, least, most);
  // Trying it respects other processes and the device's own limit alike. The rest is for graphs and temporaries.
  int64_t pages = most;
  while (pages > least && !can_allocate(device, pages * page_bytes / 85 * 100)) pages = pages * 97 / 100;
  device.release_cached_memory();
  return std::max(pages, least);
}

}  // namespace tegula::llm
