// The candidates of a tuner.
#pragma once

#include <tegula/tuner.hpp>

namespace tegula::detail {

inline constexpr std::size_t max_candidates = 65536;

/// Every combination, with the last Tunable changing fastest. Throws unless the space is well formed.
std::vector<Candidate> candidates_of(const std::string& tuner, const std::vector<Tunable>& space);

/// A short digest, which changes whenever the space does.
std::string fingerprint(const std::vector<Tunable>& space);

}  // namespace tegula::detail
