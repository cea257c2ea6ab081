#include "backends/vulkan/driver/vulkan_backend.hpp"

#include <cstdio>
#include <cstring>
#include <numeric>

#include "backends/vulkan/driver/vulkan_queue.hpp"
#include "runtime/device/profiler_range.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::vulkan {
namespace {

constexpr std::size_t max_cached_pinned_bytes = std::size_t{256} << 20;
constexpr std::size_t spill_bytes = std::size_t{64} << 20;

/// Vulkan has no way to keep them there, and this is the one place where results differ from the stated arithmetic.
void warn_of_subnormals(const Capabilities& device) {
  const bool flushes_f32 = !device.f32.keeps_subnormals, flushes_f64 = device.has_f64 && !device.f64.keeps_subnormals;
  if ((!flushes_f32 && !flushes_f64) || environment("TEGULA_VULKAN_QUIET").value_or("0") != "0") return;
  std::fputs(text("tegula: {}'s driver may take subnormal {} numbers for zero in arithmetic; TEGULA_VULKAN_QUIET=1 "
                  "hides this\n",
                  device.name,
                  !flushes_f64  ? "f32"
                  : flushes_f32 ? "f32 and f64"
                                : "f64")
                 .c_str(),
             stderr);
}

}  // namespace

VulkanBackend& open_device(int ordinal) {
  static auto* const backends =
      new OnceMap<DriverBackend*>;  // never destroyed, so that a global tensor can free itself
  return *backends->get(std::to_string(ordinal), [&] { return new DriverBackend(ordinal); });
}

DriverBackend::DriverBackend(int ordinal)
    : gpu_(ordinal),
      memory_(gpu_, false),
      pinned_memory_(gpu_, true),
      pool_(name(), memory_, SIZE_MAX),
      pinned_pool_("the host", pinned_memory_, max_cached_pinned_bytes),
      workspace_(memory_.take(sizeof(Workspace))),
      workspace_place_(memory_.find(workspace_, sizeof(Workspace))),
      reports_(gpu_, pinned_memory_, workspace_place_),
      pipelines_(gpu_, memory_, pinned_memory_) {
  std::vector<std::uint8_t> start(offsetof(Workspace, lines));
  std::iota(&start[offsetof(Workspace, bytes)], &start[offsetof(Workspace, arguments)], 0);
  const Commands commands = gpu_.begin();
  gpu_.vk.CmdUpdateBuffer(commands.get(), workspace_place_.buffer, workspace_place_.offset, start.size(), start.data());
  gpu_.run_now(commands);
  gpu_.finish_at_exit();
  warn_of_subnormals(pipelines_.capabilities(false));
}

std::string DriverBackend::description() const {
  return text("{} (Vulkan, {} GiB)", gpu_.physical.properties.deviceName, (memory_.heap_bytes() + (1 << 29)) >> 30);
}

Queue* DriverBackend::new_queue() { return new VulkanQueue(*this, gpu_); }

std::byte* DriverBackend::spill_space() {
  return spill_space_.get("", [&] {
    if (std::byte* address = memory_.allocate(spill_bytes)) return address;
    pool_.release_cached();
    return memory_.take(spill_bytes);
  });
}

u64 DriverBackend::value_of(const Input& input, const BoundLaunch& launch) {
  using enum gpu::thread::Query;
  const auto tensor = [&]() -> const TensorData& { return launch.arguments[input.parameter].tensor; };
  switch (input.query) {
    case grid_extent: return launch.prepared().grid[input.index];
    case grid_multiplier: return launch.prepared().reciprocals[input.index].multiplier;
    case grid_shift: return launch.prepared().reciprocals[input.index].shift;
    case blocks:
    case programs: return launch.prepared().programs;
    case extent: return tensor().shape[input.index];
    case stride: return tensor().strides[input.index];
    case scalar: return launch.numbers[input.parameter];
    case buffer: return memory_.untagged(spill_space());
    case data:
      if (tensor().size() > 0 && !memory_.has_tag(address_of(tensor())))
        fail("cannot launch {}: a tensor wraps memory that is not from {}",
             quote(launch.prepared().kernel->function().name), name());
      return reinterpret_cast<std::uintptr_t>(address_of(tensor()));
    default: bug("a Vulkan kernel has no input {}", static_cast<int>(input.query));
  }
}

void DriverBackend::record(VkCommandBuffer commands, const Launch& launch, const BoundLaunch& bound, int node,
                           StepKernels& kernels) {
  const Functions& vk = gpu_.vk;
  const Pipeline& pipeline = pipelines_.of(bound);
  kernels.add(node, launch, pipeline);
  const auto pushed = static_cast<std::uint32_t>(gpu_.capabilities.push_constant_bytes / 4);
  std::vector<std::uint32_t> words(fixed_words);
  words.reserve(pushed);
  for (const Input& input : pipeline.kernel.inputs) {
    const u64 value = value_of(input, bound);
    for (int half = 0; half < input.words; ++half) words.push_back(static_cast<std::uint32_t>(value >> (32 * half)));
  }
  if (words.size() > pushed) {
    static_assert(sizeof(Workspace::arguments) >=
                  sizeof(u64) * (ir::max_parameters * (2 * max_rank + 1) + 2 * max_rank + 2));
    gpu_.barrier(commands);
    vk.CmdUpdateBuffer(commands, workspace_place_.buffer, workspace_place_.offset + offsetof(Workspace, arguments),
                       4 * (words.size() - pushed), &words[pushed]);
    gpu_.barrier(commands);
  }
  words.resize(pushed);
  vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
  const i64 blocks = bound.prepared().programs, spilled = pipeline.kernel.spilled_bytes;
  const i64 batch = std::min<i64>(gpu_.physical.properties.limits.maxComputeWorkGroupCount[0],
                                  spilled > 0 ? static_cast<i64>(spill_bytes) / spilled : INT32_MAX);
  for (i64 first = 0; first < blocks; first += batch) {
    if (spilled > 0) gpu_.barrier(commands);  // every batch uses the same space
    const FixedArguments fixed{memory_.untagged(workspace_), static_cast<u64>(first), static_cast<std::uint32_t>(node)};
    std::memcpy(words.data(), &fixed, sizeof(std::uint32_t) * fixed_words);
    vk.CmdPushConstants(commands, pipelines_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0, 4 * pushed, words.data());
    vk.CmdDispatch(commands, static_cast<std::uint32_t>(std::min(batch, blocks - first)), 1, 1);
  }
}

void DriverBackend::record(VkCommandBuffer commands, const Task& task) {
  if (task.is_foreign)
    fail("cannot run {} on {}: Vulkan has no stream to give to another library; use the cuda device", quote(task.name),
         name());
  const InsideStep inside;
  task.work(commands);
}

StepHandle DriverBackend::submit(std::vector<Commands> parts, std::span<const Claim> claims,
                                 const std::shared_ptr<const StepKernels>& kernels, const Placement& placement) {
  std::function<std::exception_ptr()> read_failure;
  if (kernels != nullptr) {
    const Commands& fetching = parts.emplace_back(gpu_.begin());
    read_failure = reports_.fetch(fetching.get(), kernels);
    gpu_.end(fetching.get());
  }
  Submission submission(*this, Submission::Kind::plain, claims, placement);
  auto& queue = static_cast<VulkanQueue&>(submission.queue());
  queue.submit(std::move(parts));
  if (read_failure) submission.status()->read_failure = std::move(read_failure);
  StepHandle submitted = submission.commit();
  submission.end();
  // Printing at once keeps the lines in order, and their buffers few.
  if (kernels != nullptr && kernels->prints) {
    queue.wait(submitted.fence.step);
    const SchedulerLock lock;
    resolve_finished(queue);
  }
  return submitted;
}

StepHandle DriverBackend::launch(const Launch& launch, const BoundLaunch& bound, const Placement& placement) {
  const ProfilerRange range(bound.prepared().kernel->function().name);
  Commands commands = gpu_.begin();
  StepKernels kernels;
  record(commands.get(), launch, bound, 0, kernels);
  gpu_.end(commands.get());
  return submit({std::move(commands)}, bound.claims(),
                kernels.reports() ? std::make_shared<StepKernels>(std::move(kernels)) : nullptr, placement);
}

StepHandle DriverBackend::perform(const Task& task, const Placement& placement) {
  const ProfilerRange range(task.name);
  Commands commands = gpu_.begin();
  record(commands.get(), task);
  gpu_.end(commands.get());
  return submit({std::move(commands)}, task.claims(), nullptr, placement);
}

BufferPlace DriverBackend::place_of(const std::byte* address, std::size_t bytes) {
  const BufferPlace place = (memory_.has_tag(address) ? memory_ : pinned_memory_).find(address, bytes);
  if (place.buffer == nullptr) fail("cannot copy or fill a tensor that wraps memory that is not from {}", name());
  return place;
}

void DriverBackend::copy(std::byte* to, const std::byte* from, std::size_t bytes, void* stream) {
  if (bytes == 0 || to == from) return;
  const BufferPlace target = place_of(to, bytes), source = place_of(from, bytes);
  const VkBufferCopy region{source.offset, target.offset, bytes};
  gpu_.vk.CmdCopyBuffer(static_cast<VkCommandBuffer>(stream), source.buffer, target.buffer, 1, &region);
}

void DriverBackend::fill(std::byte* to, int element_size, u64 bits, std::size_t count, void* stream) {
  if (count == 0) return;
  auto* const commands = static_cast<VkCommandBuffer>(stream);
  const auto word = static_cast<std::uint32_t>(element_size == 1   ? (bits & 0xff) * 0x01010101
                                               : element_size == 2 ? (bits & 0xffff) * 0x00010001
                                                                   : bits);
  const BufferPlace place = place_of(to, count * element_size);
  const VkDeviceSize end = place.offset + count * element_size;
  const VkDeviceSize first_word = std::min((place.offset + 3) / 4 * 4, end),
                     last_word = std::max(end / 4 * 4, first_word);
  if (last_word > first_word) gpu_.vk.CmdFillBuffer(commands, place.buffer, first_word, last_word - first_word, word);
  // Vulkan fills only whole words.
  for (const auto& [first, last] : {std::pair(place.offset, first_word), std::pair(last_word, end)}) {
    for (VkDeviceSize at = first; at < last; ++at) {
      const VkBufferCopy byte{workspace_place_.offset + offsetof(Workspace, bytes) + (word >> (at % 4 * 8) & 0xff), at,
                              1};
      gpu_.vk.CmdCopyBuffer(commands, workspace_place_.buffer, place.buffer, 1, &byte);
    }
  }
}

}  // namespace tegula::detail::vulkan
