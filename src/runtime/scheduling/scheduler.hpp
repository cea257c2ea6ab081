// Orders steps by the bytes that they claim, and chooses a lane for each.
#pragma once

#include "runtime/scheduling/lock.hpp"
#include "runtime/scheduling/range_map.hpp"
#include "runtime/scheduling/verdict.hpp"

namespace tegula::detail {

/// A lane may be so many steps ahead of its device, give or take a third. Then submitting waits.
inline constexpr u64 max_steps_in_flight = 768;

struct History;

struct Placement {
  Lane* lane = nullptr;        // or else one of the pool's
  bool starts_branch = false;  // work that needs only earlier steps is about to follow
  bool runs_inline = false;    // the caller is going to wait, so its thread may do a host step itself
};

struct Receipt {
  Ticket ticket;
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

  /// Chooses a lane, and makes it follow all that conflicts with the claims. A GPU cannot follow the host, so for that
  /// this blocks.
  Turn(Backend& backend, Kind kind, std::span<const Claim> claims, const Placement& placement);

  Lane& lane() const { return *lane_; }
  /// The steps of other lanes that this one follows.
  const Tickets& awaited() const { return awaited_; }
  /// Whether a kernel may start before the lane's last one has ended.
  bool can_chain() const;
  /// Whether a kernel that may then still be running writes to the bytes of this claim.
  bool is_late(std::size_t claim) const;

  /// Says that the step can fail.
  const std::shared_ptr<Verdict>& verdict();
  /// Enters the step in the books. Until then, the turn can be given up.
  Receipt record(bool is_chained = false);
  /// Releases the lock, and waits if the lane is too far ahead.
  void end();

 private:
  template <class Look>
  void visit(std::size_t claim, Look look) const;
  void take_doubt(History& history);
  Tickets gather();
  void follow(const Tickets& needs);

  Kind kind_;
  std::span<const Claim> claims_;
  SchedulerLock lock_;
  /// Most often each claim is one whole segment, which then need be looked up only once.
  std::array<History*, 32> segments_;
  bool has_segments_ = false;
  Lane* lane_ = nullptr;
  Tickets awaited_;
  std::vector<std::shared_ptr<Verdict>> causes_;
  std::shared_ptr<Verdict> verdict_;
  u64 step_ = 0;
};

/// Gives the steps that may still use memory which is being let go. If the claim writes, its taint is forgotten.
Tickets retire(const Claim& memory);
/// Whether any of them may take any time at all.
bool are_held(const Tickets& tickets);

}  // namespace tegula::detail
