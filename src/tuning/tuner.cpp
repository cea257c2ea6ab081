// Which calls share a winner, and where it comes from.
#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <tegula/tuner.hpp>

#include "runtime/device/backend.hpp"
#include "runtime/operations/run.hpp"
#include "support/text.hpp"
#include "tuning/search.hpp"
#include "tuning/space.hpp"
#include "tuning/winner_file.hpp"

namespace tegula {
namespace detail {
namespace {

/// As in "bf16[512, 1024']": extents rounded up to powers of two, with a mark on the last axis whose stride is 1.
std::string bucket_of(const TensorData& tensor) {
  int unit_axis = -1;
  std::vector<std::string> extents;
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    const auto extent = static_cast<std::uint64_t>(tensor.shape[axis]);
    extents.push_back(text("{}", extent == 0 ? 0 : std::bit_ceil(extent)));
    if (tensor.strides[axis] == 1) unit_axis = axis;
  }
  if (unit_axis >= 0) extents[unit_axis] += '\'';
  return text("{}[{}]", tensor.dtype, join(extents, ", "));
}

/// Searches run one at a time, or each would slow the other's trials. The mutex is recursive since a candidate may
/// itself use a tuner.
std::recursive_mutex& search_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

}  // namespace

class TunerState {
 public:
  TunerState(std::string name, const std::vector<Tunable>& space, TuningOptions options)
      : name_(std::move(name)),
        candidates_(candidates_of(name_, space)),
        space_(fingerprint(space)),
        options_(std::move(options)) {
    if (name_.empty() || std::any_of(name_.begin(), name_.end(), [](unsigned char letter) { return letter < ' '; })) {
      fail("cannot make tuner {}: its name must be one line of text, with no tab", quote(name_));
    }
    if (!(options_.budget.count() >= 0))
      fail("cannot make tuner {}: its budget is {} seconds, but must be 0 or more", quote(name_),
           options_.budget.count());
  }

  Candidate choose(const TuningKey& tensors, const Tuner::Make& make, const Tuner::Keep& keep) {
    const WinnerKey key = key_of(tensors);
    // A bucket has many shapes, and the caller's rule may forbid for this one what it allowed for another.
    const auto is_kept = [&](const Candidate* candidate) {
      return candidate != nullptr && (!keep || keep(*candidate));
    };
    if (const Candidate* known = recall(key); is_kept(known)) return *known;
    refuse_running_here();
    if (only_compiles(tensors)) return search(tensors, make, keep).winner;
    const std::lock_guard lock(search_mutex());
    if (const Candidate* known = recall(key); is_kept(known)) return *known;
    const Candidate* stored = candidate_called(WinnerFile(options_.file).find(key).value_or(""));
    if (!is_kept(stored) || !is_ready_to_run(make, *stored)) return search(tensors, make, keep).winner;
    remember(key, stored);
    return *stored;
  }

  TuningReport search(const TuningKey& tensors, const Tuner::Make& make, const Tuner::Keep& keep) {
    const WinnerKey key = key_of(tensors);
    refuse_running_here();
    if (only_compiles(tensors)) return compile_candidates(name_, candidates_, make, keep);
    const std::lock_guard lock(search_mutex());
    TuningReport report = search_candidates(text("{} for {}", name_, key.bucket), candidates_, make, keep, options_);
    const std::string winner = to_string(report.winner);
    WinnerFile(options_.file).store(key, winner);
    remember(key, candidate_called(winner));
    return report;
  }

 private:
  static bool only_compiles(const TuningKey& key) { return Backend::of(key.tensors_[0].device()).only_compiles(); }

  WinnerKey key_of(const TuningKey& key) const {
    return {name_, key.tensors_[0].device().description(), join(key.tensors_, " ", bucket_of), space_};
  }

  const Candidate* candidate_called(const std::string& settings) const {
    const auto found = std::find_if(candidates_.begin(), candidates_.end(),
                                    [&](const Candidate& candidate) { return to_string(candidate) == settings; });
    return found == candidates_.end() ? nullptr : &*found;
  }

  const Candidate* recall(const WinnerKey& key) {
    const std::lock_guard lock(winners_mutex_);
    return winners_[{key.card, key.bucket}];
  }
  void remember(const WinnerKey& key, const Candidate* winner) {
    const std::lock_guard lock(winners_mutex_);
    winners_[{key.card, key.bucket}] = winner;
  }

  const std::string name_;
  const std::vector<Candidate> candidates_;
  const std::string space_;
  const TuningOptions options_;
  std::mutex winners_mutex_;
  std::map<std::pair<std::string, std::string>, const Candidate*> winners_;
};

}  // namespace detail

Tuner::Tuner(std::string name, std::vector<Tunable> space, TuningOptions options)
    : state_(std::make_shared<detail::TunerState>(std::move(name), space, std::move(options))) {}

Candidate Tuner::choose(const TuningKey& key, const Make& make, const Keep& keep) const {
  return state_->choose(key, make, keep);
}

TuningReport Tuner::search(const TuningKey& key, const Make& make, const Keep& keep) const {
  return state_->search(key, make, keep);
}

}  // namespace tegula
