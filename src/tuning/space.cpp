#include "tuning/space.hpp"

#include <set>

#include "support/hash.hpp"
#include "support/text.hpp"

namespace tegula {
namespace detail {

std::vector<Candidate> candidates_of(const std::string& tuner, const std::vector<Tunable>& space) {
  const auto refuse = [&](const std::string& reason) { fail("cannot make tuner {}: {}", quote(tuner), reason); };
  if (space.empty()) refuse("it has nothing to choose; declare at least one tg::Tunable");
  std::set<std::string> names;
  std::vector<Candidate> candidates(1);
  for (const auto& [name, values] : space) {
    if (name.empty() || identifier(name) != name)
      refuse(text("{} is not a name of letters, digits and _", quote(name)));
    if (!names.insert(name).second) refuse(text("{} is declared twice", quote(name)));
    if (values.empty()) refuse(text("{} has no values", quote(name)));
    if (std::set(values.begin(), values.end()).size() != values.size())
      refuse(text("{} has a value twice", quote(name)));
    if (values.size() > max_candidates / candidates.size())
      refuse(text("it has more than the limit of {} candidates", max_candidates));
    std::vector<Candidate> longer;
    for (const Candidate& candidate : candidates) {
      for (const std::int64_t value : values) {
        std::vector<Candidate::Setting> settings = candidate.settings();
        settings.emplace_back(name, value);
        longer.emplace_back(std::move(settings));
      }
    }
    candidates = std::move(longer);
  }
  return candidates;
}

std::string fingerprint(const std::vector<Tunable>& space) {
  const auto describe = [](const Tunable& tunable) { return tunable.name + '=' + join(tunable.values, ","); };
  return digest(join(space, " ", describe)).substr(0, 8);
}

}  // namespace detail

std::int64_t Candidate::operator[](std::string_view name) const {
  for (const auto& [declared, value] : settings_) {
    if (declared == name) return value;
  }
  detail::fail("the candidate {} has no tunable {}", detail::quote(to_string(*this)), detail::quote(name));
}

std::string to_string(const Candidate& candidate) {
  return detail::join(candidate.settings(), " ", [](const Candidate::Setting& setting) {
    return detail::text("{}={}", setting.first, setting.second);
  });
}

}  // namespace tegula
