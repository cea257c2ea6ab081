// Device memory or pinned memory, carved from a few large buffers, since a driver may allow only 4096 allocations.
#pragma once

#include <map>

#include "backends/vulkan/driver/gpu.hpp"
#include "runtime/device/memory_pool.hpp"

namespace tegula::detail::vulkan {

/// An address as Vulkan's commands take it.
struct BufferPlace {
  VkBuffer buffer = nullptr;
  VkDeviceSize offset = 0;
};

class Arena final : public MemorySource {
 public:
  Arena(Gpu& gpu, bool is_pinned);

  /// Pinned memory's address is the host's. That of device memory has the device's tag.
  std::byte* allocate(std::size_t bytes) override;
  void free(std::byte* address) noexcept override;
  std::string shortage() override;

  /// For the back end's own needs. Throws if memory is short.
  std::byte* take(std::size_t bytes);
  /// Its buffer is null unless all the bytes are in this arena.
  BufferPlace find(const std::byte* address, std::size_t bytes);
  u64 heap_bytes() const { return heap_bytes_; }

  /// The address that a kernel uses.
  u64 untagged(const std::byte* address) const { return reinterpret_cast<std::uintptr_t>(address) ^ tag_; }
  bool has_tag(const std::byte* address) const;

 private:
  using Ranges = std::map<std::size_t, std::size_t>;  // sizes by offset
  struct Chunk {
    VkBuffer buffer = nullptr;
    VkDeviceMemory memory = nullptr;
    std::size_t bytes = 0;
    Ranges unused, used;
  };

  std::byte* carve(std::size_t bytes);
  bool add_chunk(std::size_t bytes);
  void destroy(const Chunk& chunk) const;

  Gpu& gpu_;
  const bool is_pinned_;
  const u64 tag_;
  std::uint32_t memory_type_ = 0;
  u64 heap_bytes_ = 0;
  std::mutex mutex_;
  std::map<std::byte*, Chunk, std::less<>> chunks_;
};

}  // namespace tegula::detail::vulkan
