#include "runtime/buffer.hpp"

#include "runtime/backend.hpp"
#include "runtime/scheduling/workers.hpp"

namespace tegula::detail {
namespace {

void let_go(MemoryPool* pool, std::byte* address, std::size_t bytes, std::shared_ptr<const void> owner) {
  const auto first = reinterpret_cast<std::uintptr_t>(address);
  // Borrowed memory lives on if its owner has other holders, and so does its taint.
  const Tickets users = retire({first, first + bytes, pool != nullptr || owner.use_count() <= 1});
  if (pool != nullptr) return pool->give_back(address, bytes, users);
  // A host step keeps its buffers alive itself.
  Tickets on_gpus;
  for (const Ticket user : users) {
    if (user.lane->backend().is_gpu()) on_gpus.add(user);
  }
  if (owner == nullptr || on_gpus.poll()) return;
  for (const Ticket user : on_gpus) user.lane->watch(user.step);
  workers::post_after(on_gpus, [held = std::move(owner)] {});
}

}  // namespace

Buffer::Buffer(Backend& backend, MemoryPool& pool, std::size_t bytes, bool is_pinned)
    : backend_(backend),
      pool_(&pool),
      address_(bytes > 0 ? pool.take(bytes) : nullptr),
      bytes_(bytes),
      is_pinned_(is_pinned) {}

Buffer::~Buffer() {
  if (bytes_ == 0) return;
  if (!SchedulerLock::is_held_by_this_thread()) {
    let_go(pool_, address_, bytes_, std::move(owner_));
    return;
  }
  workers::post([pool = pool_, address = address_, bytes = bytes_, owner = std::move(owner_)]() mutable {
    let_go(pool, address, bytes, std::move(owner));
  });
}

}  // namespace tegula::detail
