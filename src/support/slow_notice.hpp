// Tells someone at a terminal why a program has gone quiet.
#pragma once

#include <chrono>
#include <future>
#include <string>
#include <thread>

namespace tegula::detail {

/// If it lives longer than `delay`, and standard error is a terminal, it prints that the kernel is still being
/// compiled.
class SlowCompileNotice {
 public:
  SlowCompileNotice(const std::string& kernel, const std::string& target,
                    std::chrono::milliseconds delay = std::chrono::seconds(3));
  SlowCompileNotice(const SlowCompileNotice&) = delete;
  SlowCompileNotice& operator=(const SlowCompileNotice&) = delete;
  ~SlowCompileNotice();

 private:
  std::promise<void> ended_;
  std::thread timer_;
};

}  // namespace tegula::detail
