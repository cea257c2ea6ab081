// The device on which a bundle is made. It poses as a GPU, so that the library chooses that card's tiles. It compiles
// each launch and runs none. Its tensors are in host memory.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "backends/bundles/entry.hpp"
#include "backends/cuda/driver.hpp"
#include "runtime/device/host_backend.hpp"

namespace tegula::detail::bundles {

class StandIn : public HostBackend {
 public:
  /// `card` is a target, with its number of multiprocessors after a colon if that is not the usual: "sm_90:114".
  explicit StandIn(std::string_view card);

  std::string description() const override { return "a stand-in for " + target_.name(); }
  bool is_gpu() const override { return true; }
  bool only_compiles() const override { return true; }
  int multiprocessors() const override { return multiprocessors_; }
  int compute_capability() const override { return target_.sm; }
  bool can_fill(int element_size, u64 bits) const override { return cuda::can_set_memory(element_size, bits); }

  void get_ready(const PreparedLaunch& launch) override;
  std::unique_ptr<Executable> instantiate(const std::shared_ptr<const Recording>& recording,
                                          const std::shared_ptr<const Bindings>& bindings) override;
  std::optional<Failure> run(const PreparedLaunch& /*launch*/) override { return std::nullopt; }

  cuda::Target target() const { return target_; }
  std::vector<Entry> entries() const;

 protected:
  void add(const TracedKernel& kernel, const Specialization& specialization);

 private:
  cuda::Target target_;
  int multiprocessors_ = 0;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  std::set<const Buffer*> written_;  // by some launch since the latest graph began
};

}  // namespace tegula::detail::bundles
