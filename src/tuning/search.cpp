#include "tuning/search.hpp"

#include <algorithm>
#include <future>
#include <random>
#include <span>
#include <thread>

#include "support/text.hpp"
#include "tuning/interleaved.hpp"
#include "tuning/progress_line.hpp"
#include "tuning/sandbox.hpp"

namespace tegula {
namespace detail {
namespace {

using Clock = std::chrono::steady_clock;
using Outcome = Trial::Outcome;

constexpr int screening_runs = 4;
/// A candidate that takes this many times the best gets no more runs. On a shared CPU, noise alone gives nearly 2.
constexpr double cutoff_ratio = 3;
constexpr std::size_t max_finalists = 4;
constexpr double least_run_off_runs = 4, most_run_off_runs = 30;

std::string describe_seconds(double seconds) {
  return seconds < 1e-3 ? text("{:.1f} us", seconds * 1e6) : text("{:.2f} ms", seconds * 1e3);
}

/// False, with the reason noted, if `action` throws an Error that is not a bug in Tegula.
bool attempt(Trial& trial, const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    trial.outcome = Outcome::failed;
    trial.reason = error.what();
    return false;
  }
}

class Search {
 public:
  Search(const std::string& subject, const Tuner::Make& make, const TuningOptions& options)
      : subject_(subject), make_(make), budget_(options.budget), progress_(options.progress) {}

  TuningReport run(const std::vector<Candidate>& candidates, const Tuner::Keep& keep) {
    for (const Candidate& candidate : candidates) {
      trials_.push_back({candidate, !keep || keep(candidate) ? Outcome::untried : Outcome::pruned});
    }
    std::vector<Trial*> queue = with_outcome(Outcome::untried);
    if (queue.empty()) fail("cannot tune {}: the rule prunes all {} candidates", subject_, trials_.size());
    unpruned_ = queue.size();
    // Shuffle, so that the candidates tried are spread over the space if time runs out.
    std::shuffle(queue.begin() + 1, queue.end(), std::mt19937());
    const std::size_t cores = std::max(std::thread::hardware_concurrency(), 1U);
    show_progress();
    for (std::span<Trial*> rest = queue; !rest.empty() && !is_over();) {
      const std::size_t count = std::min(seconds_left() > 0 ? cores : 1, rest.size());
      screen(rest.first(count));
      rest = rest.subspan(count);
    }
    if (best_ == nullptr) {
      fail("cannot tune {}: all {} candidates failed; {} with: {}", subject_, unpruned_, to_string(queue[0]->candidate),
           queue[0]->reason);
    }
    run_off();
    progress_.show(
        text("tuned {}: {}, {}; {}", subject_, to_string(best_->candidate), describe_seconds(best_->seconds), tally()));
    return {best_->candidate, trials_};
  }

 private:
  double seconds_left() const { return (budget_ - (Clock::now() - start_)).count(); }
  bool is_over() const { return best_ != nullptr && seconds_left() <= 0; }

  std::vector<Trial*> with_outcome(Outcome outcome) {
    std::vector<Trial*> found;
    for (Trial& trial : trials_) {
      if (trial.outcome == outcome) found.push_back(&trial);
    }
    return found;
  }

  std::string tally() {
    return text("{} of {} tried, {} failed", unpruned_ - with_outcome(Outcome::untried).size(), unpruned_,
                with_outcome(Outcome::failed).size());
  }
  void show_progress() {
    progress_.show(text("tuning {}: {}{}", subject_, tally(),
                        best_ != nullptr ? ", best " + describe_seconds(best_->seconds) : ""));
  }

  /// Compiles a batch in parallel, then times each candidate briefly. Timing starts only after all compilations, which
  /// would disturb it. The caller's code runs only on this thread.
  void screen(std::span<Trial*> batch) {
    Sandbox sandbox;
    std::vector<std::future<TimedWork>> compiles(batch.size());
    for (std::size_t i = 0; i < batch.size(); ++i) {
      attempt(*batch[i], [&] {
        compiles[i] = std::async(std::launch::async, compile, sandbox.isolate(make_(batch[i]->candidate)));
      });
    }
    for (const auto& compiling : compiles) {
      if (compiling.valid()) compiling.wait();
    }
    for (std::size_t i = 0; i < batch.size() && !is_over(); ++i) {
      if (compiles[i].valid()) attempt(*batch[i], [&] { time_briefly(*batch[i], compiles[i].get()); });
      show_progress();
    }
  }

  void time_briefly(Trial& trial, const TimedWork& entry) {
    const auto fastest_of = [&](int runs, int warm_up) {
      return std::ranges::min(time_interleaved({entry}, {runs, warm_up})[0].seconds);
    };
    trial.seconds = fastest_of(1, 1);
    if (best_ == nullptr || trial.seconds < cutoff_ratio * best_->seconds) {
      trial.seconds = std::min(trial.seconds, fastest_of(screening_runs, 0));
    }
    trial.outcome = Outcome::timed;
    if (best_ == nullptr || trial.seconds < best_->seconds) best_ = &trial;
  }

  /// Times the best few again, interleaved. They were screened at different moments, so clock drift may have decided
  /// their order.
  void run_off() {
    std::vector<Trial*> finalists = with_outcome(Outcome::timed);
    std::erase_if(finalists, [&](const Trial* trial) { return trial->seconds > cutoff_ratio * best_->seconds; });
    std::ranges::stable_sort(finalists, {}, &Trial::seconds);
    finalists.resize(std::min(finalists.size(), max_finalists));
    if (finalists.size() < 2) return;

    Sandbox sandbox;
    std::vector<TimedWork> entries;
    double round_seconds = 0;
    for (const Trial* trial : finalists) {
      entries.push_back(compile(sandbox.isolate(make_(trial->candidate))));
      round_seconds += trial->seconds;
    }
    const double affordable = seconds_left() / std::max(round_seconds, 1e-9);
    const auto runs = static_cast<int>(std::clamp(affordable, least_run_off_runs, most_run_off_runs));
    const std::vector<Timing> timings = time_interleaved(entries, {runs, 1});
    for (std::size_t i = 0; i < finalists.size(); ++i) {
      // Each run is divided by the leader's run of the same round.
      Timing ratios = timings[i];
      for (int repeat = 0; repeat < runs; ++repeat)
        ratios.seconds[repeat] /= std::max(timings[0].seconds[repeat], 1e-9);
      finalists[i]->seconds = ratios.median() * timings[0].median();
      finalists[i]->outcome = Outcome::finalist;
    }
    best_ = std::ranges::min(finalists, {}, &Trial::seconds);
  }

  const std::string& subject_;
  const Tuner::Make& make_;
  const std::chrono::duration<double> budget_;
  const Clock::time_point start_ = Clock::now();
  ProgressLine progress_;
  std::vector<Trial> trials_;
  std::size_t unpruned_ = 0;  // the trials that were not pruned
  Trial* best_ = nullptr;
};

std::string describe_outcome(const Trial& trial) {
  switch (trial.outcome) {
    case Outcome::pruned: return "pruned";
    case Outcome::untried: return "not tried within the budget";
    case Outcome::failed: return "failed: " + trial.reason;
    case Outcome::timed: return describe_seconds(trial.seconds);
    case Outcome::finalist: return describe_seconds(trial.seconds) + ", in the run-off";
  }
  return "";
}

}  // namespace

TuningReport search_candidates(const std::string& subject, const std::vector<Candidate>& candidates,
                               const Tuner::Make& make, const Tuner::Keep& keep, const TuningOptions& options) {
  return Search(subject, make, options).run(candidates, keep);
}

TuningReport compile_candidates(const std::string& subject, const std::vector<Candidate>& candidates,
                                const Tuner::Make& make, const Tuner::Keep& keep) {
  TuningReport report;
  std::string reason = "the rule prunes them all";
  for (const Candidate& candidate : candidates) {
    Trial& trial = report.trials.emplace_back(
        Trial{candidate, !keep || keep(candidate) ? Trial::Outcome::untried : Trial::Outcome::pruned});
    if (trial.outcome == Trial::Outcome::pruned) continue;
    if (!attempt(trial, [&] { static_cast<void>(make(candidate).capture()); })) {
      reason = trial.reason;
    } else if (report.winner.settings().empty()) {
      report.winner = candidate;
    }
  }
  if (report.winner.settings().empty()) fail("cannot bundle any candidate of {}: {}", subject, reason);
  return report;
}

bool is_ready_to_run(const Tuner::Make& make, const Candidate& candidate) {
  Trial trial{candidate};
  return attempt(trial, [&] { static_cast<void>(make(candidate).capture()); });
}

}  // namespace detail

std::string to_string(const TuningReport& report) {
  std::string lines = "winner: " + to_string(report.winner) + '\n';
  for (const Trial& trial : report.trials)
    lines += detail::text("{}: {}\n", to_string(trial.candidate), detail::describe_outcome(trial));
  return lines;
}

}  // namespace tegula
