#include "bench/report.hpp"

#include <nlohmann/json.hpp>

#include "support/text.hpp"

namespace bench {

using tegula::detail::text;

std::string table_header() {
  return text("{:<7} {:<46} {:<12} {:<8} {:>8} {:>8} {:>7}", "suite", "case", "peer", "unit", "ours", "theirs",
              "ratio");
}

std::string table_line(const Row& row) {
  return text("{:<7} {:<46} {:<12} {:<8} {:>8.1f} {:>8.1f} {:>7.3f}", row.suite, row.name, row.peer, row.unit, row.ours,
              row.theirs, row.ratio());
}

std::string to_json(const std::string& commit, const std::string& device, const std::vector<Row>& rows) {
  auto list = nlohmann::ordered_json::array();
  for (const Row& row : rows) {
    list.push_back({{"suite", row.suite},
                    {"case", row.name},
                    {"peer", row.peer},
                    {"unit", row.unit},
                    {"ours", row.ours},
                    {"theirs", row.theirs},
                    {"ratio", row.ratio()}});
  }
  return nlohmann::ordered_json{{"commit", commit}, {"device", device}, {"rows", list}}.dump(2) + '\n';
}

}  // namespace bench
