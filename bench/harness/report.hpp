// Benchmark results, as a table and as JSON.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

namespace bench {

/// `ours` and `theirs` are rates in `unit`, so a ratio above 1 means that Tegula is faster.
struct Row {
  std::string suite;
  std::string name;
  std::string peer;
  std::string unit;
  double ours = 0;
  double theirs = 0;
  std::array<double, 2> interval{};  // of the ratio, at 95%
  std::optional<bool> same_code{};   // against a twin: whether the two are the same instructions
  std::vector<std::string> notes{};  // lines under the row, such as the tile sizes that won

  double ratio() const { return ours / theirs; }
};

std::string table_header();
std::string table_line(const Row& row);
/// The geometric mean of the rows' ratios, and of the ends of their intervals, which errs on the wide side.
std::string table_summary(const std::vector<Row>& rows);
std::string to_json(const std::string& commit, const std::string& device, const std::vector<Row>& rows);

}  // namespace bench
