#include "backends/vulkan/driver/arena.hpp"

#include "backends/vulkan/spirv/kernel.hpp"
#include "support/text.hpp"

namespace tegula::detail::vulkan {
namespace {

constexpr std::size_t chunk_bytes = std::size_t{64} << 20, alignment = 256;
constexpr std::string_view allocating = "allocate GPU memory";

VkBuffer new_buffer(Gpu& gpu, std::size_t bytes, bool is_pinned, VkMemoryRequirements& needs) {
  VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                          .size = bytes,
                          .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (!is_pinned) info.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  VkBuffer buffer = nullptr;
  if (gpu.vk.CreateBuffer(gpu.device, &info, nullptr, &buffer) != VK_SUCCESS) return nullptr;
  gpu.vk.GetBufferMemoryRequirements(gpu.device, buffer, &needs);
  return buffer;
}

}  // namespace

Arena::Arena(Gpu& gpu, bool is_pinned)
    : gpu_(gpu), is_pinned_(is_pinned), tag_(static_cast<u64>(gpu.ordinal + 1) << (64 - address_tag_bits)) {
  VkMemoryRequirements needs{};
  gpu.vk.DestroyBuffer(gpu.device, new_buffer(gpu, alignment, is_pinned, needs), nullptr);
  VkPhysicalDeviceMemoryProperties memory{};
  gpu.vk.GetPhysicalDeviceMemoryProperties(gpu.physical.handle, &memory);
  constexpr VkMemoryPropertyFlags mapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                                  local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  // The host reads uncached memory very slowly. Of the types with some properties, the first has the fewest others.
  for (const VkMemoryPropertyFlags wanted :
       {is_pinned ? mapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT : local, is_pinned ? mapped : local}) {
    for (memory_type_ = 0; memory_type_ < memory.memoryTypeCount; ++memory_type_) {
      const VkMemoryType& type = memory.memoryTypes[memory_type_];
      if ((needs.memoryTypeBits >> memory_type_ & 1) == 0 || (type.propertyFlags & wanted) != wanted) continue;
      heap_bytes_ = memory.memoryHeaps[type.heapIndex].size;
      return;
    }
  }
  fail("cannot use {}: it has no {} memory for buffers", gpu.capabilities.name, is_pinned ? "host" : "device");
}

bool Arena::has_tag(const std::byte* address) const {
  const auto plain = static_cast<i64>(untagged(address));
  return plain << address_tag_bits >> address_tag_bits == plain;
}

bool Arena::add_chunk(std::size_t bytes) {
  // A driver may go past its heap, into the host's memory, and later lose the device. It needs some of the heap itself.
  std::size_t total = bytes;
  for (const auto& [start, chunk] : chunks_) total += chunk.bytes;
  if (bytes > gpu_.max_allocation || total > heap_bytes_ - std::min<u64>(heap_bytes_ / 16, 512 << 20)) return false;
  const Functions& vk = gpu_.vk;
  VkMemoryRequirements needs{};
  Chunk chunk{new_buffer(gpu_, bytes, is_pinned_, needs), nullptr, bytes, {{0, bytes}}};
  if (chunk.buffer == nullptr) return false;
  const VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                        VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, is_pinned_ ? nullptr : &flags, needs.size,
                                  memory_type_};
  void* start = nullptr;
  VkResult result = vk.AllocateMemory(gpu_.device, &info, nullptr, &chunk.memory);
  if (result != VK_SUCCESS) chunk.memory = nullptr;
  if (result == VK_SUCCESS) result = vk.BindBufferMemory(gpu_.device, chunk.buffer, chunk.memory, 0);
  if (result == VK_SUCCESS && is_pinned_) result = vk.MapMemory(gpu_.device, chunk.memory, 0, VK_WHOLE_SIZE, 0, &start);
  if (result != VK_SUCCESS) {
    destroy(chunk);
    if (result == VK_ERROR_DEVICE_LOST) gpu_.check(result, allocating);
    return false;
  }
  if (!is_pinned_) {
    const VkBufferDeviceAddressInfo of_buffer{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, chunk.buffer};
    const u64 address = vk.GetBufferDeviceAddress(gpu_.device, &of_buffer);
    start = std::bit_cast<void*>(address ^ tag_);
    if (!has_tag(static_cast<std::byte*>(start)) || address % widest_access_bytes != 0) {
      destroy(chunk);
      fail("cannot {}: the driver gave the address {:#x}, but Tegula needs one of {} bits that is a multiple of {}",
           allocating, address, 64 - address_tag_bits, widest_access_bytes);
    }
  }
  chunks_.emplace(static_cast<std::byte*>(start), std::move(chunk));
  return true;
}

void Arena::destroy(const Chunk& chunk) const {
  gpu_.vk.DestroyBuffer(gpu_.device, chunk.buffer, nullptr);
  gpu_.vk.FreeMemory(gpu_.device, chunk.memory, nullptr);
}

std::byte* Arena::carve(std::size_t bytes) {
  for (auto& [start, chunk] : chunks_) {
    const auto fit = std::ranges::find_if(chunk.unused, [&](const auto& range) { return range.second >= bytes; });
    if (fit == chunk.unused.end()) continue;
    const auto [offset, size] = *fit;
    chunk.unused.erase(fit);
    if (size > bytes) chunk.unused.emplace(offset + bytes, size - bytes);
    chunk.used.emplace(offset, bytes);
    return start + offset;
  }
  return nullptr;
}

std::byte* Arena::allocate(std::size_t bytes) {
  gpu_.require(allocating);
  if (bytes > heap_bytes_) return nullptr;
  bytes = (bytes + alignment - 1) / alignment * alignment;
  const std::lock_guard lock(mutex_);
  if (std::byte* address = carve(bytes)) return address;
  return (bytes <= chunk_bytes / 8 && add_chunk(chunk_bytes)) || add_chunk(bytes) ? carve(bytes) : nullptr;
}

void Arena::free(std::byte* address) noexcept {
  if (!gpu_.is_connected()) return;
  std::unique_lock lock(mutex_);
  const auto found = std::prev(chunks_.upper_bound(address));
  Chunk& chunk = found->second;
  auto range = chunk.unused.insert(chunk.used.extract(address - found->first)).position;
  const auto join_next = [&](Ranges::iterator first) {
    const auto next = std::next(first);
    if (next == chunk.unused.end() || first->first + first->second != next->first) return;
    first->second += next->second;
    chunk.unused.erase(next);
  };
  join_next(range);
  if (range != chunk.unused.begin()) join_next(std::prev(range));
  if (!chunk.used.empty()) return;
  const auto empty = chunks_.extract(found);
  lock.unlock();
  try {
    gpu_.run_now(gpu_.begin());  // Vulkan frees at once, even what a kernel is using
  } catch (const Error&) {
    return;
  }
  destroy(empty.mapped());
}

std::string Arena::shortage() {
  return text(
      "{}, where the heap has {} bytes and one allocation at most {}; drop tensors that are no longer needed, or use "
      "smaller ones",
      is_pinned_ ? " of pinned memory" : "", heap_bytes_, std::min(gpu_.max_allocation, heap_bytes_));
}

std::byte* Arena::take(std::size_t bytes) {
  std::byte* address = allocate(bytes);
  if (address == nullptr)
    fail("out of memory on {}: cannot allocate {} bytes{}", gpu_.capabilities.name, bytes, shortage());
  return address;
}

BufferPlace Arena::find(const std::byte* address, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto after = chunks_.upper_bound(address);
  if (after == chunks_.begin()) return {};
  const auto& [start, chunk] = *std::prev(after);
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start);
  return offset + bytes <= chunk.bytes ? BufferPlace{chunk.buffer, offset} : BufferPlace{};
}

}  // namespace tegula::detail::vulkan
