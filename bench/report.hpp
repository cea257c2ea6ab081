// Benchmark results, as a table and as JSON.
#pragma once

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

  double ratio() const { return ours / theirs; }
};

std::string table_header();
std::string table_line(const Row& row);
std::string to_json(const std::string& commit, const std::string& device, const std::vector<Row>& rows);

}  // namespace bench
