// The server's figures, in Prometheus's text format. Any thread may use it.
#pragma once

#include <array>
#include <mutex>

#include "engine/request.hpp"

namespace tegula::llm {

class Metrics {
 public:
  void count_refusal();
  void count_reply(const Generation& result, int64_t tokens, bool is_abandoned);
  std::string text(const EngineStats& engine) const;

 private:
  struct Histogram {
    static constexpr std::array bounds{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1., 2.5, 5., 10., 30., 60.};
    void add(double seconds);
    std::string samples(const std::string& name) const;

    std::array<int64_t, bounds.size()> within{};
    int64_t count = 0;
    double sum = 0;
  };

  mutable std::mutex mutex_;
  int64_t refusals_ = 0, finished_ = 0, abandoned_ = 0, failed_ = 0;
  Histogram first_token_, later_tokens_;
};

}  // namespace tegula::llm
