// A caching allocator. The scheduler tracks memory by address, so a block's next user is ordered after its last one,
// and freeing never waits.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <tegula/device.hpp>

#include "runtime/scheduling/queue.hpp"

namespace tegula::detail {

class MemorySource {
 public:
  MemorySource() = default;
  MemorySource(const MemorySource&) = delete;
  MemorySource& operator=(const MemorySource&) = delete;
  virtual ~MemorySource() = default;

  /// Aligned to 16 bytes at least. Null if memory is short.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  virtual void free(std::byte* address) noexcept = 0;
  /// The text that ends an out-of-memory error.
  virtual std::string shortage() = 0;
};

class MemoryPool {
 public:
  /// With `max_cached` of 0, sizes are exact and blocks are freed at once: steps must then keep their buffers alive.
  MemoryPool(std::string name, MemorySource& source, std::size_t max_cached);
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  /// Locks every pool across a fork, so that the child finds them consistent. Call it before taking the scheduler's
  /// lock.
  static void lock_all();
  /// A child cannot use the blocks that the parent's driver allocated, so its pools drop them.
  static void unlock_all(bool is_child);

  /// `bytes` is positive. Earlier work may still be using the block.
  std::byte* take(std::size_t bytes);
  void release(std::byte* address, std::size_t bytes, const Fences& users) noexcept;
  std::size_t rounded(std::size_t bytes) const;
  bool caches() const { return max_cached_ > 0; }

  MemoryStats stats() const;
  void set_limit(std::size_t bytes);
  void release_cached();

 private:
  struct Block {
    std::byte* address;
    Fences users;
  };
  enum class Reuse : std::uint8_t { if_cheap, at_any_cost };

  std::byte* reuse(std::size_t size, Reuse how);
  std::byte* allocate(std::size_t size);
  void count_in(std::size_t size);

  std::string name_;
  MemorySource& source_;
  std::size_t max_cached_;
  mutable std::mutex mutex_;
  std::map<std::size_t, std::deque<Block>> cached_;  // by size, oldest first
  MemoryStats stats_;
  bool is_inherited_ = false;
};

}  // namespace tegula::detail
