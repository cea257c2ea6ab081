#include "runtime/device/buffer.hpp"

#include "runtime/device/backend.hpp"
#include "runtime/scheduling/workers.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

void let_go(MemoryPool* pool, std::byte* address, std::size_t bytes, std::shared_ptr<const void> owner) {
  // All the block, whose tail a larger tensor's work may still be using.
  if (pool != nullptr) return pool->give_back(address, bytes, retire(claim_of(address, pool->rounded(bytes), true)));
  // Borrowed memory lives on if its owner has other holders, and so does its taint.
  const Fences users = retire(claim_of(address, bytes, owner.use_count() <= 1));
  // This may be the end of a host step, and the owner's deleter may wait for that.
  if (owner.use_count() == 0 || users.poll()) return;
  for (const Fence user : users) user.queue->watch(user.step);
  workers::post_after(users, [held = std::move(owner)] {});
}

}  // namespace

Buffer::Buffer(Device device, MemoryPool& pool, std::size_t bytes, bool is_pinned)
    : device_(device),
      backend_(Backend::of(device)),
      pool_(&pool),
      address_(bytes > 0 ? pool.take(bytes) : nullptr),
      bytes_(bytes),
      is_pinned_(is_pinned) {
  // Tainted memory that was borrowed may since have been freed, and be this.
  if (bytes > 0) retire(claim_of(address_, bytes, true));
}

Buffer::Buffer(Device device, std::byte* address, std::size_t bytes, std::shared_ptr<const void> owner)
    : device_(device), backend_(Backend::of(device)), address_(address), bytes_(bytes), owner_(std::move(owner)) {}

void Buffer::refuse_if_left_in_parent() const {
  if (!is_pinned_ || generation_ == fork_generation()) return;
  fail(
      "cannot use a pinned tensor from before fork: its memory is the parent's driver's; clone it on the CPU before "
      "the fork");
}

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
