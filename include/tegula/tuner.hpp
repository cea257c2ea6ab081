// Finds the fastest of several ways to do one job, and remembers it.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <tegula/operation.hpp>
#include <tegula/tensor.hpp>
#include <vector>

namespace tegula {
namespace detail {
class TunerState;
}

/// A number to be chosen, with the values that it may take.
struct Tunable {
  std::string name;
  std::vector<std::int64_t> values;
};

/// A value for each Tunable.
class Candidate {
 public:
  using Setting = std::pair<std::string, std::int64_t>;

  Candidate() = default;
  explicit Candidate(std::vector<Setting> settings) : settings_(std::move(settings)) {}

  /// A name that was not declared is an error.
  std::int64_t operator[](std::string_view name) const;
  const std::vector<Setting>& settings() const { return settings_; }

  friend bool operator==(const Candidate&, const Candidate&) = default;

 private:
  std::vector<Setting> settings_;
};

/// As in "rows=4 columns=128".
std::string to_string(const Candidate& candidate);

struct TuningOptions {
  /// Once this time is spent and some candidate has worked, no further candidate is started.
  std::chrono::duration<double> budget = std::chrono::seconds(10);
  /// Where winners are kept. If empty, it is the file that TEGULA_TUNING_FILE names, or else one in the disk cache.
  std::string file{};
  /// Is called with a line after each trial, and one for the winner. By default they go to standard error, if that is a
  /// terminal.
  std::function<void(const std::string&)> progress{};
};

/// What became of one candidate.
struct Trial {
  enum class Outcome : std::uint8_t {
    pruned,   // by the caller's rule
    untried,  // the budget ran out
    failed,
    timed,
    finalist,  // timed again in the run-off
  };

  Candidate candidate;
  Outcome outcome = Outcome::untried;
  double seconds = 0;    // if it was timed
  std::string reason{};  // if it failed
};

struct TuningReport {
  Candidate winner;
  std::vector<Trial> trials;  // one for each candidate, in the order of their declaration
};

/// The winner, then a line for each trial.
std::string to_string(const TuningReport& report);

/// The tensors whose card, types, layouts and rounded shapes decide which calls share a winner.
class TuningKey {
 public:
  template <class First, class... Rest>
  TuningKey(const detail::TensorBase<First>& first, const detail::TensorBase<Rest>&... rest)
      : tensors_{detail::TensorAccess::data(first), detail::TensorAccess::data(rest)...} {}

 private:
  friend class detail::TunerState;
  std::vector<detail::TensorData> tensors_;
};

/// The candidates are all combinations of the values, starting with each Tunable's first. Trials write only to copies
/// of their outputs. Copies of a Tuner share their winners, and any thread may use them.
class Tuner {
 public:
  using Make = std::function<Operation<>(const Candidate&)>;
  /// False for a candidate that is wrong for these tensors, or not worth trying.
  using Keep = std::function<bool(const Candidate&)>;

  Tuner(std::string name, std::vector<Tunable> space, TuningOptions options = {});

  /// The winner's operation, from `make`. It has not been run.
  Operation<> operator()(const TuningKey& key, const Make& make, const Keep& keep = {}) const {
    return make(choose(key, make, keep));
  }
  /// The winner, from memory, from the file, or else from a search.
  Candidate choose(const TuningKey& key, const Make& make, const Keep& keep = {}) const;
  /// Searches, even if there is a winner already, and replaces that.
  TuningReport search(const TuningKey& key, const Make& make, const Keep& keep = {}) const;

  // A move copies, so that no handle is ever empty.
  Tuner(const Tuner&) = default;
  Tuner& operator=(const Tuner&) = default;
  ~Tuner() = default;

 private:
  std::shared_ptr<detail::TunerState> state_;
};

}  // namespace tegula
