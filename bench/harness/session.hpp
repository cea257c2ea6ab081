// The options and the failures so far, for suites that continue after a failure.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace bench {

struct Session {
  /// Parts of the wanted cases' names. With none, all are wanted.
  std::vector<std::string> kernels;
  bool has_peer = true;
  /// Draws the cases of the suite `shapes`.
  int seed = 0;
  std::vector<std::string> failed;
  int lines_shown = 0;

  bool wants(const std::string& name) const;
  /// Reports the failure at once, and keeps its subject.
  void fail(const std::string& subject, const std::string& reason);
  /// An exception is a failure.
  void attempt(const std::string& subject, const std::function<void()>& action);
  /// Prints times that have no peer, and so make no row.
  void show(const std::string& name, const std::string& times);
};

}  // namespace bench
