#include "backends/vulkan/driver/pipelines.hpp"

#include <cstdio>
#include <cstring>

#include "backends/cuda/explain.hpp"
#include "backends/generators/dump.hpp"
#include "backends/vulkan/spirv/probes.hpp"
#include "support/disk_cache.hpp"
#include "support/hash.hpp"
#include "support/slow_notice.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::vulkan {
namespace {

template <class Words>
std::string_view as_text(const Words& words) {
  return {reinterpret_cast<const char*>(std::data(words)), std::size(words) * sizeof(words[0])};
}

std::string report_on(const ir::Function& function, const SpirvKernel& kernel, const Capabilities& device) {
  std::string report =
      text("Kernel {} for {}\n{}  {} threads in subgroups of {}, {} bytes of shared memory\n", quote(function.name),
           device.name, cuda::list_remarks(kernel.remarks), kernel.threads, device.subgroup_size, kernel.shared_bytes);
  if (kernel.spilled_bytes > 0)
    report +=
        cuda::missed(text("{} more bytes do not fit in shared memory, and lie in global memory", kernel.spilled_bytes),
                     "use smaller tiles");
  return report;
}

}  // namespace

Pipelines::Pipelines(Gpu& gpu, Arena& memory, Arena& pinned)
    : gpu_(gpu), memory_(memory), pinned_(pinned), plain_(gpu.capabilities) {
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                  static_cast<std::uint32_t>(plain_.push_constant_bytes)};
  const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .pushConstantRangeCount = 1,
                                        .pPushConstantRanges = &range};
  gpu.check(gpu.vk.CreatePipelineLayout(gpu.device, &info, nullptr, &layout_), "open " + plain_.name);
  probe_arithmetic(plain_, [&](const auto& code, auto& words) { run_probe(code, words); });
}

void Pipelines::run_probe(const std::vector<std::uint32_t>& code, std::vector<std::uint32_t>& words) {
  const Functions& vk = gpu_.vk;
  const std::size_t bytes = as_text(words).size();
  const std::shared_ptr<std::byte> there(memory_.take(bytes), [&](std::byte* address) { memory_.free(address); });
  const std::shared_ptr<std::byte> here(pinned_.take(bytes), [&](std::byte* address) { pinned_.free(address); });
  const std::shared_ptr<VkPipeline_T> pipeline(create(code, nullptr, "probe " + plain_.name), [&](VkPipeline made) {
    vk.DestroyPipeline(gpu_.device, made, nullptr);
  });
  std::memcpy(here.get(), words.data(), bytes);
  const BufferPlace device = memory_.find(there.get(), bytes), host = pinned_.find(here.get(), bytes);
  const VkBufferCopy in{host.offset, device.offset, bytes}, out{device.offset, host.offset, bytes};
  std::array<u64, 32> constants{memory_.untagged(there.get())};
  const Commands commands = gpu_.begin();
  vk.CmdCopyBuffer(commands.get(), host.buffer, device.buffer, 1, &in);
  gpu_.barrier(commands.get());
  vk.CmdBindPipeline(commands.get(), VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.get());
  vk.CmdPushConstants(commands.get(), layout_, VK_SHADER_STAGE_COMPUTE_BIT, 0, plain_.push_constant_bytes,
                      constants.data());
  vk.CmdDispatch(commands.get(), 1, 1, 1);
  gpu_.barrier(commands.get());
  vk.CmdCopyBuffer(commands.get(), device.buffer, host.buffer, 1, &out);
  gpu_.run_now(commands);
  std::memcpy(words.data(), here.get(), bytes);
}

const Capabilities& Pipelines::capabilities(bool with_matrices) {
  if (!with_matrices) return plain_;
  return with_matrices_.get("", [&] {
    Capabilities all = plain_;
    const RunProbe run = [&](const auto& code, auto& words) { run_probe(code, words); };
    const auto has = [&](DType dtype) {
      return std::ranges::any_of(all.matrices, [&](const auto& found) { return found.dtypes[0] == dtype; });
    };
    for (const MatrixShape& shape : gpu_.matrix_shapes) {
      if (const auto found = has(shape.dtype) ? std::nullopt : probe_matrices(plain_, shape, run))
        all.matrices.push_back(*found);
    }
    // It is in a matmul's loop that rounding by integers costs the most.
    all.rounds_to_bf16 = has(DType::bf16) && probe_bf16(plain_, run);
    return all;
  });
}

const Capabilities& Pipelines::capabilities_for(const ir::Function& function) {
  bool multiplies = false;
  ir::walk(function.body, [&](const ir::Op& op) { multiplies |= op.code == OpCode::mma; });
  return capabilities(multiplies);
}

VkPipeline Pipelines::create(const std::vector<std::uint32_t>& code, VkPipelineCache cache, const std::string& doing) {
  const Functions& vk = gpu_.vk;
  const VkShaderModuleCreateInfo source{
      .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = as_text(code).size(), .pCode = code.data()};
  VkShaderModule module = nullptr;
  gpu_.check(vk.CreateShaderModule(gpu_.device, &source, nullptr, &module), doing);
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo lanes{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      static_cast<std::uint32_t>(plain_.subgroup_size)};
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, gpu_.sets_subgroup_size ? &lanes : nullptr,
                VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT, VK_SHADER_STAGE_COMPUTE_BIT, module,
                "main"},
      .layout = layout_};
  VkPipeline pipeline = nullptr;
  const VkResult result = vk.CreateComputePipelines(gpu_.device, cache, 1, &info, nullptr, &pipeline);
  vk.DestroyShaderModule(gpu_.device, module, nullptr);
  gpu_.check(result, doing);
  return pipeline;
}

/// An entry is the driver's own pipeline cache, for this one pipeline.
VkPipeline Pipelines::create_through_disk(const std::vector<std::uint32_t>& code, const std::string& key,
                                          const std::string& name) {
  const Functions& vk = gpu_.vk;
  const std::string doing = text("compile kernel {} for {}", quote(name), plain_.name);
  const SlowCompileNotice notice(name, plain_.name);
  const std::optional<DiskCache> disk = DiskCache::from_environment();
  if (!disk) return create(code, nullptr, doing);
  std::string entry = disk->find(key).value_or("");
  const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                       .initialDataSize = entry.size(),
                                       .pInitialData = entry.data()};
  VkPipelineCache made = nullptr;
  gpu_.check(vk.CreatePipelineCache(gpu_.device, &info, nullptr, &made), doing);
  const std::shared_ptr<VkPipelineCache_T> cache(
      made, [&](VkPipelineCache) { vk.DestroyPipelineCache(gpu_.device, made, nullptr); });
  VkPipeline pipeline = create(code, made, doing);
  if (std::size_t bytes = 0;
      entry.empty() && vk.GetPipelineCacheData(gpu_.device, made, &bytes, nullptr) == VK_SUCCESS) {
    entry.resize(bytes);
    if (vk.GetPipelineCacheData(gpu_.device, made, &bytes, entry.data()) == VK_SUCCESS)
      disk->store(key, entry.substr(0, bytes));
  }
  return pipeline;
}

Pipeline Pipelines::compile(const PreparedLaunch& launch) {
  const ir::Function& function = launch.kernel->function();
  const Capabilities& device = capabilities_for(function);
  dump_if_asked(launch, "");
  std::string passes;
  gpu::Observer note;
  if (environment("TEGULA_DUMP_DIR"))
    note = [&](std::string_view pass, const std::string& printed) {
      passes += text("// After {}\n{}\n", pass, printed);
    };
  Pipeline pipeline{nullptr, generate(function, launch.specialization, device, note), &function,
                    launch.specialization.can_fail()};
  pipeline.can_fail |= pipeline.kernel.checks_loops;
  const std::vector<std::uint32_t> code = std::exchange(pipeline.kernel.code, {});
  dump_file(launch, ".vulkan.passes", passes);
  dump_file(launch, ".spv", as_text(code));
  if (environment("TEGULA_EXPLAIN").value_or("0") != "0")
    std::fputs(report_on(function, pipeline.kernel, device).c_str(), stderr);
  pipeline.kernel.remarks = {};
  const VkPhysicalDeviceProperties& driver = gpu_.physical.properties;
  const std::string key =
      digest(text("vulkan 1 {} {} {} {}\n{}{}", driver.vendorID, driver.deviceID, driver.driverVersion,
                  device.subgroup_size, as_text(driver.pipelineCacheUUID), as_text(code)));
  pipeline.handle = handles_.get(key, [&] { return create_through_disk(code, key, function.name); });
  return pipeline;
}

const Pipeline& Pipelines::of(const BoundLaunch& launch) {
  if (const void* known = launch.plan->code.load(std::memory_order_acquire))
    return *static_cast<const Pipeline*>(known);
  gpu_.require("launch a kernel");
  const PreparedLaunch& prepared = launch.prepared();
  const auto& pipeline = prepared.kernel->built<std::unique_ptr<Pipeline>>(
      plain_.name + ' ' + prepared.specialization.key(),
      [&] { return std::make_unique<Pipeline>(compile(launch.in_full())); });
  launch.plan->code = pipeline.get();
  return *pipeline;
}

std::string Pipelines::explain(const PreparedLaunch& launch) {
  const ir::Function& function = launch.kernel->function();
  const Capabilities& device = capabilities_for(function);
  return report_on(function, generate(function, launch.specialization, device), device);
}

}  // namespace tegula::detail::vulkan
