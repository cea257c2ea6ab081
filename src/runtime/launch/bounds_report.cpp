// Says where each of a launch's bounds checks goes.
#include "runtime/launch/launch.hpp"
#include "support/text.hpp"

namespace tegula {

using namespace detail;

std::vector<BoundsCheck> Launch::bounds_report() const {
  const PreparedLaunch launch = prepare(*this);
  const std::vector<ir::Check>& checks = launch.kernel->function().checks;
  // What a hoisted check became is reported under it. One that was never examined has been merged with its twin.
  std::vector<bool> is_listed(checks.size(), true);
  std::vector<BoundsCheck> report;
  for (int index = 0; index < count_of(checks); ++index) {
    const ir::Check& check = checks[index];
    if (!is_listed[index] || !check.is_index() || check.place == ir::CheckPlace::unexamined) continue;
    bool remains = launch.specialization.checks[index];
    for (const int cover : check.covered_by) {
      is_listed[cover] = false;
      remains = remains || launch.specialization.checks[cover];
    }
    BoundsCheck& entry = report.emplace_back(
        BoundsCheck{check.where, check.subject, BoundsCheck::Place::proved, std::string(check.reason)});
    if (remains) {
      entry.place = check.place == ir::CheckPlace::hoisted ? BoundsCheck::Place::hoisted : BoundsCheck::Place::in_place;
    } else if (check.place != ir::CheckPlace::proved) {
      entry.place = BoundsCheck::Place::launch;
      entry.reason = "this launch's sizes keep the index in range";
    }
  }
  return report;
}

std::string to_string(const BoundsCheck& check) {
  constexpr std::array places{"proved", "at launch", "before its loop", "in place"};
  return text("{}: {}: {}: {}", describe(check.where), check.subject, places.at(static_cast<std::size_t>(check.place)),
              check.reason);
}

}  // namespace tegula
