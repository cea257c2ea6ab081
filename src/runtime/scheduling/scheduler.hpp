// Orders steps by the bytes that they read and write, and chooses a queue for each.
#pragma once

#include "runtime/scheduling/lock.hpp"
#include "runtime/scheduling/range_map.hpp"
#include "runtime/scheduling/status.hpp"

namespace tegula::detail {

/// A queue may be this many steps ahead of its device, give or take a third. Beyond that, submitting blocks.
inline constexpr u64 max_steps_in_flight = 768;

struct History;

struct Placement {
  Queue* queue = nullptr;      // if null, one is chosen from the pool
  bool starts_branch = false;  // the next work will depend only on earlier steps
  bool runs_inline = false;    // the caller will wait anyway, so its thread may run a host step itself
};

/// What a submitted step leaves to its caller: when it is over, and whether it failed.
struct StepHandle {
  Fence fence;
  Taint taint;
};

/// The submission of one step. It holds the scheduler's lock, so conflicting steps run in the order of their
/// submission.
class Submission {
 public:
  enum class Kind : std::uint8_t {
    kernel,   // a Tegula kernel, which may be chained
    plain,    // such as a copy
    foreign,  // may block indefinitely
  };

  /// Chooses a queue, and makes it wait for every step that conflicts with the claims. A GPU cannot wait for a host
  /// step, so in that case this call blocks.
  Submission(Backend& backend, Kind kind, std::span<const Claim> claims, const Placement& placement);

  Queue& queue() const { return *queue_; }
  /// The steps of other queues that this step waits for.
  const Fences& awaited() const { return awaited_; }
  /// Whether a kernel may start before the queue's last kernel has ended.
  bool can_chain() const;
  /// Whether a kernel of the current chain, which may still be running, writes this claim's bytes.
  bool is_late(std::size_t claim) const;

  /// Marks the step as one that can fail, and returns its status.
  const std::shared_ptr<Status>& status();
  /// Records the step and its accesses. Until then, the submission can be abandoned.
  StepHandle commit(bool is_chained = false);
  /// Releases the lock, and waits if the queue is too far ahead.
  void end();

 private:
  template <class Look>
  void visit(std::size_t claim, Look look) const;
  void inherit_taint(History& history);
  Fences gather();
  void add_dependencies(const Fences& needs);

  Kind kind_;
  std::span<const Claim> claims_;
  SchedulerLock lock_;
  /// Usually each claim is exactly one segment. It is then looked up once, and cached here.
  std::array<History*, 32> segments_;
  bool has_segments_ = false;
  Queue* queue_ = nullptr;
  Fences awaited_;
  std::vector<std::shared_ptr<Status>> causes_;
  std::shared_ptr<Status> status_;
  u64 step_ = 0;
};

/// Returns the steps that may still use memory that is being freed. If the claim writes, its taint is cleared.
Fences retire(const Claim& memory);
/// Whether any of the fences is on a queue that may be blocked indefinitely.
bool any_may_be_blocked(const Fences& fences);

}  // namespace tegula::detail
