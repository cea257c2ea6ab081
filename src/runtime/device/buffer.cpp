#include "runtime/device/buffer.hpp"

#include "runtime/device/backend.hpp"
#include "runtime/scheduling/workers.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

void release_memory(MemoryPool* pool, std::byte* address, std::size_t bytes, std::shared_ptr<const void> owner) {
  // Retire the whole block: work on an earlier, larger tensor may still be using its end.
  if (pool != nullptr) return pool->release(address, bytes, retire(claim_of(address, pool->rounded(bytes), true)));
  // If the owner has other holders, the borrowed memory lives on and keeps its taint.
  const Fences users = retire(claim_of(address, bytes, owner.use_count() <= 1));
  // A host step may be ending on this thread, and the owner's deleter may wait for that step.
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
  // This address may have belonged to borrowed memory that was tainted and then freed.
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
    release_memory(pool_, address_, bytes_, std::move(owner_));
    return;
  }
  workers::post([pool = pool_, address = address_, bytes = bytes_, owner = std::move(owner_)]() mutable {
    release_memory(pool, address, bytes, std::move(owner));
  });
}

}  // namespace tegula::detail
