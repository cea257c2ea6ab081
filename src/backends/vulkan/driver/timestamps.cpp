// A device's clock, read by timestamp queries.
#include "backends/vulkan/driver/vulkan_backend.hpp"
#include "support/text.hpp"

namespace tegula::detail::vulkan {
namespace {

constexpr std::string_view timing = "time work on the GPU";

class TimestampClock final : public DeviceClock {
 public:
  explicit TimestampClock(Gpu& gpu) : gpu_(gpu) {
    gpu.require(timing);
    if (gpu.timestamp_bits == 0) fail("cannot {}: {} has no timestamps", timing, gpu.capabilities.name);
    const VkQueryPoolCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2};
    gpu.check(gpu.vk.CreateQueryPool(gpu.device, &info, nullptr, &queries_), timing);
  }

  ~TimestampClock() override {
    try {
      gpu_.run_now(gpu_.begin());  // a reading may be in flight
      gpu_.vk.DestroyQueryPool(gpu_.device, queries_, nullptr);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the queries went with the device
    }
  }

  void read(int reading, void* stream) override {
    auto* const commands = static_cast<VkCommandBuffer>(stream);
    gpu_.vk.CmdResetQueryPool(commands, queries_, reading, 1);
    gpu_.vk.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries_, reading);
  }

  double seconds() const override {
    gpu_.require(timing);
    std::array<u64, 2> ticks{};
    gpu_.check(gpu_.vk.GetQueryPoolResults(gpu_.device, queries_, 0, 2, sizeof ticks, ticks.data(), sizeof(u64),
                                           VK_QUERY_RESULT_64_BIT),
               timing);
    const u64 elapsed = (ticks[1] - ticks[0]) & (UINT64_MAX >> (64 - gpu_.timestamp_bits));
    return static_cast<double>(elapsed) * gpu_.physical.properties.limits.timestampPeriod * 1e-9;
  }

 private:
  Gpu& gpu_;
  VkQueryPool queries_ = nullptr;
};

}  // namespace

std::shared_ptr<DeviceClock> DriverBackend::new_clock() { return std::make_shared<TimestampClock>(gpu_); }

}  // namespace tegula::detail::vulkan
