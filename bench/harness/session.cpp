#include "bench/harness/session.hpp"

#include <algorithm>
#include <iostream>

#include "support/text.hpp"

namespace bench {

bool Session::wants(const std::string& name) const {
  return kernels.empty() ||
         std::ranges::any_of(kernels, [&](const std::string& part) { return name.find(part) != std::string::npos; });
}

void Session::fail(const std::string& subject, const std::string& reason) {
  failed.push_back(subject);
  std::cerr << "FAILED " << subject << ": " << reason << '\n';
}

void Session::attempt(const std::string& subject, const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    fail(subject, error.what());
  }
}

void Session::show(const std::string& name, const std::string& times) {
  ++lines_shown;
  std::cout << tegula::detail::text("{:<40} {}", name, times) << std::endl;
}

}  // namespace bench
