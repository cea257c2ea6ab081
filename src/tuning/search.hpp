// One search. Candidates are compiled in batches and timed briefly. The best few are then timed again, interleaved.
#pragma once

#include <tegula/tuner.hpp>

namespace tegula::detail {

/// `subject` names the search in the progress line and in errors. Throws if no candidate works.
TuningReport search_candidates(const std::string& subject, const std::vector<Candidate>& candidates,
                               const Tuner::Make& make, const Tuner::Keep& keep, const TuningOptions& options);

/// Whether the candidate compiles and passes the launch's checks. It is not run.
bool is_ready_to_run(const Tuner::Make& make, const Candidate& candidate);

/// Compiles every candidate for a bundle, since any may win later. Nothing is timed: the first that compiles is
/// reported as the winner.
TuningReport compile_candidates(const std::string& subject, const std::vector<Candidate>& candidates,
                                const Tuner::Make& make, const Tuner::Keep& keep);

}  // namespace tegula::detail
