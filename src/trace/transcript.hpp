// What a kernel's C++ asked of the tracer, in order. The C++ can be run again beside it, taking another way through
// its loops and branches. If it then asks for anything else, it depends on host state that the IR does not hold.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::trace {

/// Events name variables and not SSA values, so that they are the same whichever regions have run.
struct Event {
  enum class Kind : std::uint8_t { operation, read, assignment, jump, region, end };
  Kind kind = Kind::end;
  OpCode code = OpCode::constant;
  DType dtype = DType::i64;
  ir::Bits bits = 0;
  u64 details = 0;  // a hash of all else that tells it apart
  SourceLocation where{};

  static Event of(const ir::Op& op, const ir::Function& function);
};

/// The body of a loop, one arm of a branch, or the function of a reduce or scan.
struct RecordedRegion {
  enum class Kind : std::uint8_t { loop, first_arm, second_arm, combiner };
  Kind kind = Kind::loop;
  std::optional<u64> iterations{};  // if they are known while tracing
  SourceLocation where{};
  int depth = 0;
  int ordinal = 0;                 // among the loops and branches at that depth
  std::size_t begin = 0, end = 0;  // its events, of which the last is an `end`
};

/// A global or static variable that the kernel used as a number.
struct WatchedNumber {
  const void* address = nullptr;
  std::size_t size = 0;
  u64 bytes = 0;
};

struct Transcript {
  std::string kernel;
  bool is_for_gradients = false;  // so the rules that the kernel gives were traced too
  std::vector<Event> events;
  std::vector<RecordedRegion> regions;
  std::vector<int> choices_at_depth;  // how many loops and branches
  std::vector<WatchedNumber> watched;
};

/// How the host goes through the regions. By default it runs each once.
struct Route {
  bool repeats = false;
  /// At this depth it runs one arm of each branch, and skips some loops. This bit of each one's ordinal chooses.
  int depth = -1;
  int bit = 0;
  bool is_inverted = false;
};

/// Routes that between them show a host variable that one region changes and anything else reads.
std::vector<Route> routes_through(const Transcript& transcript);

/// Hears the events of one run of a kernel's C++, and says how often the host runs each region.
class Listener {
 public:
  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  virtual ~Listener() = default;

  virtual void note(const Event& event) = 0;
  virtual void watch(const void* address, std::size_t size) = 0;
  /// Whether the host must run the region.
  virtual bool enter(const RecordedRegion& region) = 0;
  /// Ends a pass over the innermost region. Returns whether the host must make another.
  virtual bool repeat() = 0;
};

class TranscriptWriter final : public Listener {
 public:
  Transcript transcript;

  void note(const Event& event) override { transcript.events.push_back(event); }
  void watch(const void* address, std::size_t size) override;
  bool enter(const RecordedRegion& region) override;
  bool repeat() override;

 private:
  std::vector<std::size_t> open_;
  bool was_last_empty_ = false;
  int last_ordinal_ = 0;
  std::vector<std::pair<std::uintptr_t, std::uintptr_t>> static_storage_;
};

/// Throws an Error at the first event that is not the transcript's.
class TranscriptChecker final : public Listener {
 public:
  TranscriptChecker(const Transcript& transcript, const Route& route);

  void note(const Event& event) override;
  void watch(const void*, std::size_t) override {}
  bool enter(const RecordedRegion& region) override;
  bool repeat() override;

 private:
  struct OpenRegion {
    std::size_t index;
    u64 passes = 0;
  };
  bool skips(const RecordedRegion& region) const;

  const Transcript& transcript_;
  Route route_;
  std::size_t next_ = 0;
  std::vector<OpenRegion> open_;
  std::vector<std::size_t> spent_;           // events, on each region's further passes
  const RecordedRegion* suspect_ = nullptr;  // the last that was skipped or repeated
};

}  // namespace tegula::detail::trace
