#include "backends/check/check_backend.hpp"

#include "backends/check/interpreter.hpp"
#include "backends/generators/dump.hpp"
#include "runtime/device/host_backend.hpp"

namespace tegula::detail::check {
namespace {

class CheckBackend final : public HostBackend {
 public:
  CheckBackend() : HostBackend("check") {}

  std::string description() const override { return "the reference interpreter"; }

  void get_ready(const PreparedLaunch& launch) override {
    launch.kernel->retrace();
    dump_if_asked(launch, "");
  }
  std::optional<Failure> run(const PreparedLaunch& launch) override { return interpret(launch); }
};

}  // namespace

Backend& backend() {
  static auto* const instance = new CheckBackend;  // never destroyed, so that a global tensor can still free itself
  return *instance;
}

}  // namespace tegula::detail::check
