#include "support/slow_notice.hpp"

#include <unistd.h>

#include <cstdio>

#include "support/text.hpp"

namespace tegula::detail {

SlowCompileNotice::SlowCompileNotice(const std::string& kernel, const std::string& target,
                                     std::chrono::milliseconds delay) {
  if (isatty(STDERR_FILENO) == 0) return;
  const std::string line =
      text("tegula: still compiling kernel {} for {}; if a host loop makes it long, a tg::range compiles faster\n",
           quote(kernel), target);
  try {
    timer_ = std::thread([line, delay, ended = ended_.get_future()] {
      if (ended.wait_for(delay) == std::future_status::timeout) std::fputs(line.c_str(), stderr);
    });
  } catch (const std::system_error&) {
    // With no thread to spare, the compilation matters more than the notice.
  }
}

SlowCompileNotice::~SlowCompileNotice() {
  if (!timer_.joinable()) return;
  ended_.set_value();
  timer_.join();
}

}  // namespace tegula::detail
