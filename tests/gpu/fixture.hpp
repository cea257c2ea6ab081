// What the tests of the GPU compiler share. None needs a GPU.
#pragma once

#include "examples/kernels.hpp"
#include "harness/harness.hpp"

namespace tests {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using tg::bf16;

template <class T = bf16>
tg::Tensor<T> zeros(const tg::Shape& shape) {
  return tg::Tensor<T>::zeros(tg::Device::check(), shape);
}

inline tg::Launch square_matmul(const tg::Shape& tile, const tg::LaunchOptions& options = {}) {
  return examples::matmul<bf16>(zeros({256, 256}).partition(tile), zeros({256, 512}), zeros({512, 256}), 64)
      .with(options);
}

/// The words of printed IR that are among `wanted`, in their order.
inline std::string outline(const std::string& printed, const std::vector<std::string>& wanted) {
  std::string found;
  std::istringstream lines(printed);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line.substr(0, line.find("//")));
    for (std::string word; words >> word;) {
      if (std::ranges::find(wanted, word) != wanted.end()) found += (found.empty() ? "" : " ") + word;
    }
  }
  return found;
}

}  // namespace tests
