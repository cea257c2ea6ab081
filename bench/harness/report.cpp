#include "bench/harness/report.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "support/text.hpp"

namespace bench {

using tegula::detail::text;

std::string table_header() {
  return text("{:<9} {:<40} {:<14} {:<8} {:>7} {:>7} {:>7}  {}", "suite", "case", "peer", "unit", "ours", "theirs",
              "ratio", "95% interval");
}

std::string table_line(const Row& row) {
  const std::string_view code = !row.same_code ? "" : *row.same_code ? "  same code" : "  different code";
  std::string line =
      text("{:<9} {:<40} {:<14} {:<8} {:>7.1f} {:>7.1f} {:>7.4f}  {:.4f}-{:.4f}{}", row.suite, row.name, row.peer,
           row.unit, row.ours, row.theirs, row.ratio(), row.interval[0], row.interval[1], code);
  for (const std::string& note : row.notes) line += "\n            " + note;
  return line;
}

std::string table_summary(const std::vector<Row>& rows) {
  const auto mean = [&](auto figure) {
    double product = 1;
    for (const Row& row : rows) product *= figure(row);
    return std::pow(product, 1 / static_cast<double>(rows.size()));
  };
  return text("{:<9} {:<80} {:>7.4f}  {:.4f}-{:.4f}", rows.at(0).suite, "geometric mean",
              mean([](const Row& row) { return row.ratio(); }), mean([](const Row& row) { return row.interval[0]; }),
              mean([](const Row& row) { return row.interval[1]; }));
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
                    {"ratio", row.ratio()},
                    {"interval", row.interval}});
    if (row.same_code) list.back()["same_code"] = *row.same_code;
    if (!row.notes.empty()) list.back()["notes"] = row.notes;
  }
  return nlohmann::ordered_json{{"commit", commit}, {"device", device}, {"rows", list}}.dump(2) + '\n';
}

}  // namespace bench
