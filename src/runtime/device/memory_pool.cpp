#include "runtime/device/memory_pool.hpp"

#include <utility>

#include "runtime/scheduling/process.hpp"
#include "runtime/scheduling/scheduler.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

/// Reusing a block that is still in use serialises unrelated work, so a few of each size are kept in rotation.
constexpr std::size_t blocks_in_rotation = 8;

struct PoolList {
  std::mutex mutex;
  std::vector<MemoryPool*> pools;
};

PoolList& pool_list() {
  static auto* const instance = new PoolList;
  return *instance;
}

}  // namespace

MemoryPool::MemoryPool(std::string name, MemorySource& source, std::size_t max_cached)
    : name_(std::move(name)), source_(source), max_cached_(max_cached) {
  watch_forks();
  const std::lock_guard lock(pool_list().mutex);
  pool_list().pools.push_back(this);
}

MemoryPool::~MemoryPool() {
  const std::lock_guard lock(pool_list().mutex);
  std::erase(pool_list().pools, this);
}

void MemoryPool::lock_all() {
  pool_list().mutex.lock();
  for (const MemoryPool* pool : pool_list().pools) pool->mutex_.lock();
}

void MemoryPool::unlock_all(bool is_child) {
  for (MemoryPool* pool : pool_list().pools) {
    if (is_child) {
      pool->is_inherited_ = true;
      pool->cached_.clear();
      pool->stats_.cached = 0;
    }
    pool->mutex_.unlock();
  }
  pool_list().mutex.unlock();
}

std::size_t MemoryPool::rounded(std::size_t bytes) const {
  if (!caches()) return bytes;
  return round_up(bytes, std::clamp<std::size_t>(std::bit_floor(bytes) / 8, 512, std::size_t{2} << 20));
}

void MemoryPool::count_in(std::size_t size) {
  stats_.in_use += size;
  stats_.peak = std::max(stats_.peak, stats_.in_use);
  ++stats_.allocations;
}

std::byte* MemoryPool::reuse(std::size_t size, Reuse how) {
  const std::lock_guard lock(mutex_);
  const auto found = cached_.find(size);
  if (found == cached_.end()) return nullptr;
  std::deque<Block>& blocks = found->second;
  auto chosen = blocks.begin();
  if (blocks.back().users.are_finished()) {
    chosen = blocks.end() - 1;
  } else if (how == Reuse::if_cheap && !chosen->users.poll()) {
    if (blocks.size() < blocks_in_rotation) return nullptr;
    if (any_may_be_blocked(chosen->users)) {
      std::rotate(blocks.begin(), blocks.begin() + 1, blocks.end());
      return nullptr;
    }
  }
  std::byte* const address = chosen->address;
  blocks.erase(chosen);
  if (blocks.empty()) cached_.erase(found);
  stats_.cached -= size;
  ++stats_.reuses;
  count_in(size);
  return address;
}

std::byte* MemoryPool::allocate(std::size_t size) {
  // Under the lock, so that the limit holds.
  const std::lock_guard lock(mutex_);
  const std::size_t held = stats_.in_use + stats_.cached;
  if (held > stats_.limit || size > stats_.limit - held || stats_.cached > max_cached_) return nullptr;
  std::byte* const address = source_.allocate(size);
  if (address != nullptr) count_in(size);
  return address;
}

std::byte* MemoryPool::take(std::size_t bytes) {
  const std::size_t size = rounded(bytes);
  if (std::byte* address = reuse(size, Reuse::if_cheap)) return address;
  do {
    if (std::byte* address = allocate(size)) return address;
    if (std::byte* address = reuse(size, Reuse::at_any_cost)) return address;
    release_cached();
    if (std::byte* address = allocate(size)) return address;
  } while (stats().cached > 0);
  const MemoryStats now = stats();
  if (now.in_use > now.limit || size > now.limit - now.in_use) {
    fail(
        "out of memory on {}: cannot allocate {} bytes, with {} in use and a limit of {}; drop tensors, or raise the "
        "limit",
        name_, bytes, now.in_use, now.limit);
  }
  fail("out of memory on {}: cannot allocate {} bytes{}", name_, bytes, source_.shortage());
}

void MemoryPool::release(std::byte* address, std::size_t bytes, const Fences& users) noexcept {
  const std::size_t size = rounded(bytes);
  if (!caches()) source_.free(address);
  const std::lock_guard lock(mutex_);
  stats_.in_use -= size;
  if (!caches() || is_inherited_) return;
  cached_[size].push_back({address, users});
  stats_.cached += size;
}

MemoryStats MemoryPool::stats() const {
  if (SchedulerLock::is_held_by_this_thread()) InsideStep::refuse_nesting();
  const std::lock_guard lock(mutex_);
  return stats_;
}

void MemoryPool::set_limit(std::size_t bytes) {
  InsideStep::refuse_nesting();
  std::unique_lock lock(mutex_);
  stats_.limit = bytes;
  const bool is_over = stats_.in_use + stats_.cached > bytes;
  lock.unlock();
  if (is_over) release_cached();
}

void MemoryPool::release_cached() {
  InsideStep::refuse_nesting();
  std::unique_lock lock(mutex_);
  const auto sizes = std::exchange(cached_, {});
  stats_.cached = 0;
  lock.unlock();
  for (const auto& [size, blocks] : sizes) {
    for (const Block& block : blocks) {
      block.users.wait();
      source_.free(block.address);
    }
  }
}

}  // namespace tegula::detail
