// One allocation on a device.
#pragma once

#include <cstddef>
#include <memory>
#include <tegula/device.hpp>

#include "support/threads.hpp"

namespace tegula::detail {

class Backend;
class MemoryPool;

class Buffer {
 public:
  /// Its contents are unspecified, unless the pool does not cache: then they are zeros.
  Buffer(Device device, MemoryPool& pool, std::size_t bytes, bool is_pinned = false);
  /// Wraps memory that `owner` frees.
  Buffer(Device device, std::byte* address, std::size_t bytes, std::shared_ptr<const void> owner);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  /// Does not wait. The memory is reused, or its owner dropped, only after the work that uses it.
  ~Buffer();

  Device device() const { return device_; }
  Backend& backend() const { return backend_; }
  std::byte* address() const { return address_; }
  std::size_t bytes() const { return bytes_; }
  bool is_pinned() const { return is_pinned_; }
  bool is_from(const MemoryPool& pool) const { return pool_ == &pool; }
  /// Throws if a driver pinned the memory before this process was forked. A child does not inherit such memory.
  void refuse_if_left_in_parent() const;
  void note_pinned() { is_pinned_ = true; }
  /// False for borrowed memory with no owner.
  bool keeps_memory() const { return pool_ != nullptr || owner_.use_count() > 0; }
  void set_owner(std::shared_ptr<const void> owner) { owner_ = std::move(owner); }

 private:
  Device device_;
  Backend& backend_;
  MemoryPool* pool_ = nullptr;
  std::byte* address_;
  std::size_t bytes_;
  std::shared_ptr<const void> owner_;
  bool is_pinned_ = false;
  int generation_ = fork_generation();
};

}  // namespace tegula::detail
