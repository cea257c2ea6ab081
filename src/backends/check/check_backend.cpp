#include "backends/check/check_backend.hpp"

#include <cstdlib>
#include <cstring>
#include <mutex>

#include "backends/check/interpreter.hpp"
#include "backends/dump.hpp"
#include "support/text.hpp"

namespace tegula::detail::check {
namespace {

class CheckBackend final : public Backend {
 public:
  std::string name() const override { return "check"; }
  std::string description() const override { return "the reference interpreter"; }
  bool is_gpu() const override { return false; }

  std::byte* allocate(std::size_t bytes) override {
    void* address = std::calloc(bytes, 1);
    if (address == nullptr) fail("out of memory on check: cannot allocate {} bytes; use smaller tensors", bytes);
    return static_cast<std::byte*>(address);
  }
  void release(std::byte* address) noexcept override { std::free(address); }

  void write(std::byte* address, const void* from, std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    std::memcpy(address, from, bytes);
  }
  void read(const std::byte* address, void* to, std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    std::memcpy(to, address, bytes);
  }

  std::optional<Failure> run(const PreparedLaunch& launch) override {
    launch.kernel->audit();
    dump_if_asked(launch, "");
    const std::lock_guard lock(mutex_);
    return interpret(launch);
  }

 private:
  std::mutex mutex_;
};

}  // namespace

Backend& backend() {
  static auto* const instance = new CheckBackend;  // never destroyed, so that a global tensor can still free itself
  return *instance;
}

}  // namespace tegula::detail::check
