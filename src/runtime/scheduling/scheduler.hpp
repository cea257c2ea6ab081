// Orders steps by the bytes that they claim, and chooses a queue for each.
#pragma once

#include "runtime/scheduling/lock.hpp"
#include "runtime/scheduling/range_map.hpp"
#include "runtime/scheduling/status.hpp"

namespace tegula::detail {

/// A queue may be so many steps ahead of its device, give or take a third. Then submitting waits.
inline constexpr u64 max_steps_in_flight = 768;

struct History;

struct Placement {
  Queue* queue = nullptr;      // or else one of the pool's
  bool starts_branch = false;  // work that needs only earlier steps is about to follow
  bool runs_inline = false;    // the caller is going to wait, so its thread may do a host step itself
};

struct Receipt {
  Fence fence;
  Doubt doubt;
};

/// One step's turn. It holds the scheduler's lock, so that the order of turns is the order of conflicting steps.
class Turn {
 public:
  enum class Kind : std::uint8_t {
    kernel,   // of ours, which may be chained
    plain,    // such as a copy
    foreign,  // may take any time at all
  };

  /// Chooses a queue, and makes it follow all that conflicts with the claims. A GPU cannot follow the host, so for that
  /// this blocks.
  Turn(Backend& backend, Kind kind, std::span<const Claim> claims, const Placement& placement);

  Queue& queue() const { return *queue_; }
  /// The steps of other queues that this one follows.
  const Fences& awaited() const { return awaited_; }
  /// Whether a kernel may start before the queue's last one has ended.
  bool can_chain() const;
  /// Whether a kernel that may then still be running writes to the bytes of this claim.
  bool is_late(std::size_t claim) const;

  /// Says that the step can fail.
  const std::shared_ptr<Status>& status();
  /// Enters the step in the books. Until then, the turn can be given up.
  Receipt record(bool is_chained = false);
  /// Releases the lock, and waits if the queue is too far ahead.
  void end();

 private:
  template <class Look>
  void visit(std::size_t claim, Look look) const;
  void take_doubt(History& history);
  Fences gather();
  void follow(const Fences& needs);

  Kind kind_;
  std::span<const Claim> claims_;
  SchedulerLock lock_;
  /// Most often each claim is one whole segment, which then need be looked up only once.
  std::array<History*, 32> segments_;
  bool has_segments_ = false;
  Queue* queue_ = nullptr;
  Fences awaited_;
  std::vector<std::shared_ptr<Status>> causes_;
  std::shared_ptr<Status> status_;
  u64 step_ = 0;
};

/// Gives the steps that may still use memory which is being let go. If the claim writes, its taint is forgotten.
Fences retire(const Claim& memory);
/// Whether any of them may take any time at all.
bool are_held(const Fences& fences);

}  // namespace tegula::detail
