#include "harness/harness.hpp"

#include <cmath>
#include <map>
#include <random>

#include "backends/cuda/generate.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/vulkan/devices.hpp"
#include "ir/number.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/launch/launch.hpp"
#include "support/system.hpp"

namespace tests {
namespace {

using namespace tg::detail;

TensorData all_of(const std::shared_ptr<Buffer>& buffer) { return {buffer, tg::DType::u8, 0, {buffer->bytes()}, {1}}; }

}  // namespace

std::shared_ptr<Buffer> buffer_of(tg::Device device, const std::vector<std::byte>& bytes) {
  const NodePtr upload = transfer::upload(device, tg::DType::u8, bytes.data(), bytes.size(), {bytes.size()}, nullptr);
  return unbox<TensorData>(tg::detail::sync(upload)).buffer;
}

std::vector<std::byte> bytes_of(const std::shared_ptr<Buffer>& buffer) {
  std::vector<std::byte> bytes(buffer->bytes());
  tg::detail::sync(transfer::download(all_of(buffer), bytes.data(), nullptr));
  return bytes;
}

void overwrite(const std::shared_ptr<Buffer>& buffer, const std::vector<std::byte>& bytes) {
  const TensorData to = all_of(buffer);
  tg::detail::sync(transfer::copy(to, all_of(buffer_of(to.device(), bytes))));
}

std::string gpu_ir_after(std::string_view pass, const tg::Launch& launch, std::string_view target,
                         std::initializer_list<int> late) {
  PreparedLaunch prepared = prepare(launch);
  for (const int argument : late) prepared.specialization.late_inputs |= 1U << (argument - 1);
  std::string found;
  cuda::generate(prepared.kernel->function(), prepared.specialization, cuda::Target::named(target),
                 [&](std::string_view name, const std::string& printed) {
                   if (name == pass) found = printed;
                 });
  EXPECT_FALSE(found.empty()) << "there is no pass " << pass;
  return found;
}

bool has_nvrtc() {
  try {
    cuda::Nvrtc::get();
    return true;
  } catch (const tg::Error&) {
    return false;
  }
}

int vulkan_ordinal() { return std::stoi(environment("TEGULA_TEST_VULKAN").value_or("0")); }

bool is_software_vulkan() { return vulkan::is_software(vulkan_ordinal()); }

std::string why_no_vulkan() {
  if (environment("TEGULA_TEST_VULKAN")) return "";  // so that a missing device fails the tests
  if (vulkan::device_count() == 0) return vulkan::why_absent();
  return vulkan::is_software(0) ? "Vulkan has only a software driver; set TEGULA_TEST_VULKAN=0 to test on it" : "";
}

bool runs_long_tests() { return std::getenv("TEGULA_LONG_TESTS") != nullptr; }

bool flushes_subnormals(tg::Device device, tg::DType dtype) {
  auto* gpu = dynamic_cast<vulkan::VulkanBackend*>(&Backend::of(device));
  // The narrow types are computed in f32.
  return gpu != nullptr &&
         !gpu->capabilities(false).controls(dtype == tg::DType::f64 ? dtype : tg::DType::f32).keeps_subnormals;
}

bool Tolerance::accepts(double actual, double expected) const {
  if (std::isnan(expected)) return std::isnan(actual);
  return actual == expected ||
         (std::isfinite(expected) && std::fabs(actual - expected) <= absolute + relative * std::fabs(expected));
}

testing::AssertionResult agree(const Numbers& actual, const Numbers& expected, Tolerance tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (tolerance.accepts(actual[i], expected[i])) continue;
    return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const tg::InternalError&) {
    throw;
  } catch (const tg::Error& error) {
    return error.what();
  }
  ADD_FAILURE() << "expected a tg::Error";
  return "";
}

Numbers random_numbers(i64 count, int seed, double low, double high) {
  std::mt19937_64 engine(seed);
  Numbers numbers(count);
  for (double& number : numbers) number = low + (high - low) * std::ldexp(static_cast<double>(engine() >> 11), -53);
  return numbers;
}

Numbers random_integers(i64 count, int seed, int low, int high) {
  Numbers numbers = random_numbers(count, seed, low, high + 1.0);
  for (double& number : numbers) number = std::floor(number);
  return numbers;
}

tg::Launch copy_to(tg::Device device, const tg::Launch& launch) {
  const auto given = LaunchAccess::arguments(launch);
  std::vector<Argument> arguments(given.begin(), given.end());
  std::map<const Buffer*, std::shared_ptr<Buffer>> copies;
  for (Argument& argument : arguments) {
    if (argument.tensor.buffer == nullptr) continue;
    std::shared_ptr<Buffer>& copy = copies[argument.tensor.buffer.get()];
    if (copy == nullptr) copy = buffer_of(device, bytes_of(argument.tensor.buffer));
    argument.tensor.buffer = copy;
  }
  return LaunchAccess::with_arguments(launch, std::move(arguments));
}

testing::AssertionResult buffers_agree(const tg::Launch& actual, const tg::Launch& expected, Tolerance tolerance) {
  for (std::size_t index = 0; index < LaunchAccess::arguments(actual).size(); ++index) {
    const TensorData& tensor = LaunchAccess::arguments(actual)[index].tensor;
    if (tensor.buffer == nullptr) continue;
    const std::vector<std::byte> ours = bytes_of(tensor.buffer);
    const std::vector<std::byte> theirs = bytes_of(LaunchAccess::arguments(expected)[index].tensor.buffer);
    if (ours == theirs) continue;
    const tg::DType dtype = tensor.dtype;
    for (std::size_t at = 0; at < ours.size(); at += size_of(dtype)) {
      const ir::Bits a = ir::read_element(dtype, &ours[at]);
      const ir::Bits b = ir::read_element(dtype, &theirs[at]);
      if (a == b || (ir::is_float(dtype) && tolerance.accepts(ir::float_value(dtype, a), ir::float_value(dtype, b)))) {
        continue;
      }
      return testing::AssertionFailure() << "element " << at / size_of(dtype) << " of argument " << index + 1
                                         << "'s buffer is " << ir::describe_number(dtype, a) << ", but on check "
                                         << ir::describe_number(dtype, b);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace tests
