// State for ranges of addresses. Devices and the host share one address space, so one map serves them all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace tegula::detail {

/// Bytes that a step reads or writes.
struct Claim {
  std::uintptr_t begin;
  std::uintptr_t end;
  bool writes;
};

inline Claim claim_of(const std::byte* address, std::size_t bytes, bool writes) {
  const auto first = reinterpret_cast<std::uintptr_t>(address);
  return {first, first + bytes, writes};
}

template <class State>
class RangeMap {
 public:
  std::size_t size() const { return segments_.size(); }

  /// The state of a segment that is exactly the claim, or null.
  State* find(const Claim& claim) {
    const auto at = segments_.find(claim.end);
    return at != segments_.end() && at->second.begin == claim.begin ? &at->second.state : nullptr;
  }

  /// Calls `look` with the state of each segment that overlaps the claim.
  template <class Look>
  void visit(const Claim& claim, Look look) {
    if (claim.begin == claim.end) return;
    for (auto at = segments_.upper_bound(claim.begin); at != segments_.end() && at->second.begin < claim.end; ++at) {
      look(at->second.state);
      if (at->first >= claim.end) break;
    }
  }

  template <class Look>
  void visit_all(Look look) const {
    for (const auto& [end, segment] : segments_) look(segment.begin, end, segment.state);
  }

  /// Splits segments and fills gaps until some cover exactly the claim. Calls `change` with the state of each.
  template <class Change>
  void update(const Claim& claim, Change change) {
    auto at = segments_.upper_bound(claim.begin);
    for (std::uintptr_t next = claim.begin; next < claim.end; ++at) {
      if (at == segments_.end() || at->second.begin > next) {
        const std::uintptr_t end = at == segments_.end() ? claim.end : std::min(claim.end, at->second.begin);
        at = segments_.emplace_hint(at, end, Segment{next, {}});
      } else {
        if (at->second.begin < next) split(at, next);
        if (at->first > claim.end) at = split(at, claim.end);
      }
      change(at->second.state);
      next = at->first;
      if (next == claim.end) break;
    }
  }

  /// Replaces the claim's range with one segment that has this state.
  void assign(const Claim& claim, State state) {
    if (claim.begin == claim.end) return;
    auto at = segments_.find(claim.end);
    if (at == segments_.end() || at->second.begin != claim.begin) {
      update(claim, [](State&) {});
      at = segments_.find(claim.end);
      segments_.erase(segments_.upper_bound(claim.begin), at);
    }
    at->second = {claim.begin, std::move(state)};
  }

  template <class Test>
  void erase_if(Test test) {
    for (auto at = segments_.begin(); at != segments_.end();) at = test(at->second.state) ? segments_.erase(at) : ++at;
  }

 private:
  struct Segment {
    std::uintptr_t begin;
    State state;
  };
  using Segments = std::map<std::uintptr_t, Segment>;  // by their ends

  /// Returns the lower part.
  typename Segments::iterator split(typename Segments::iterator whole_segment, std::uintptr_t address) {
    const auto lower = segments_.emplace_hint(whole_segment, address, whole_segment->second);
    whole_segment->second.begin = address;
    return lower;
  }

  Segments segments_;
};

}  // namespace tegula::detail
