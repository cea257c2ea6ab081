#include "backends/vulkan/driver/features.hpp"

#include <set>
#include <thread>

#include "support/integers.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::vulkan {
namespace {

using Extensions = std::set<std::string, std::less<>>;

template <class Head, class Part>
void chain(Head& head, Part& part) {
  part.pNext = std::exchange(head.pNext, &part);
}

struct Features {
  explicit Features(const Extensions& offered) {
    chain(all, v11), chain(all, v12), chain(all, v13);
    const auto add = [&](const char* extension, auto& part) {
      if (!offered.contains(extension)) return;
      extensions.push_back(extension);
      chain(all, part);
    };
    add("VK_EXT_shader_atomic_float", atomics);
    add("VK_KHR_workgroup_memory_explicit_layout", layout);
    add("VK_KHR_shader_subgroup_uniform_control_flow", reconvergence);
    add("VK_KHR_cooperative_matrix", matrices);
    add("VK_KHR_shader_bfloat16", bfloat16);
  }
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;
  ~Features() = default;

  std::vector<const char*> extensions;
  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceFeatures& v10 = all.features;
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT atomics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT};
  VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR layout{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR};
  VkPhysicalDeviceShaderSubgroupUniformControlFlowFeaturesKHR reconvergence{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SUBGROUP_UNIFORM_CONTROL_FLOW_FEATURES_KHR};
  vulkan_recent::CooperativeMatrixFeatures matrices;
  vulkan_recent::ShaderBfloat16Features bfloat16;
};

/// A device's properties. The vendors' parts stay zero on other devices.
struct Properties {
  Properties(const Functions& vk, VkPhysicalDevice device, const Extensions& offered) {
    VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    chain(all, v11), chain(all, v12), chain(all, v13);
    if (offered.contains("VK_NV_shader_sm_builtins")) chain(all, nvidia);
    if (offered.contains("VK_AMD_shader_core_properties2")) chain(all, amd);
    vk.GetPhysicalDeviceProperties2(device, &all);
  }

  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
};

/// Copies from `has` into `used` only what kernels use, since some features, such as robust access, cost time.
/// Returns the names of what is needed and missing.
std::vector<std::string_view> choose_features(const Features& has, const Properties& is, Features& used) {
  std::vector<std::string_view> missing;
#define TEGULA_WANT(part, feature) used.part.feature = has.part.feature
#define TEGULA_NEED(part, feature) \
  TEGULA_WANT(part, feature);      \
  if (has.part.feature == VK_FALSE) missing.emplace_back(#feature)
  TEGULA_NEED(v10, shaderInt64);
  TEGULA_NEED(v10, shaderInt16);
  TEGULA_NEED(v11, storageBuffer16BitAccess);
  TEGULA_NEED(v12, shaderInt8);
  TEGULA_NEED(v12, storageBuffer8BitAccess);
  TEGULA_NEED(v12, bufferDeviceAddress);
  TEGULA_NEED(v12, timelineSemaphore);
  TEGULA_NEED(v12, vulkanMemoryModel);
  TEGULA_NEED(v13, subgroupSizeControl);
  TEGULA_NEED(v13, computeFullSubgroups);
  TEGULA_WANT(v10, shaderFloat64);
  TEGULA_WANT(v12, shaderFloat16);
  TEGULA_WANT(v12, shaderBufferInt64Atomics);
  TEGULA_WANT(v12, scalarBlockLayout);
  TEGULA_WANT(atomics, shaderBufferFloat32Atomics);
  TEGULA_WANT(atomics, shaderBufferFloat32AtomicAdd);
  TEGULA_WANT(layout, workgroupMemoryExplicitLayout);
  TEGULA_WANT(layout, workgroupMemoryExplicitLayoutScalarBlockLayout);
  TEGULA_WANT(layout, workgroupMemoryExplicitLayout8BitAccess);
  TEGULA_WANT(layout, workgroupMemoryExplicitLayout16BitAccess);
  TEGULA_WANT(reconvergence, shaderSubgroupUniformControlFlow);
  TEGULA_WANT(matrices, cooperativeMatrix);
  TEGULA_WANT(bfloat16, shaderBFloat16Type);
  TEGULA_WANT(bfloat16, shaderBFloat16CooperativeMatrix);
#undef TEGULA_NEED
#undef TEGULA_WANT
  if ((is.v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) == 0)
    missing.emplace_back("subgroup shuffles");
  if ((is.v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_VOTE_BIT) == 0) missing.emplace_back("subgroup votes");
  if (is.v12.shaderSignedZeroInfNanPreserveFloat32 == VK_FALSE)
    missing.emplace_back("shaderSignedZeroInfNanPreserveFloat32");
  if ((is.v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0 &&
      is.v13.minSubgroupSize != is.v13.maxSubgroupSize)
    missing.emplace_back("a subgroup size that can be chosen");
  return missing;
}

Capabilities capabilities_of(const Features& has, const Properties& is, const VkPhysicalDeviceLimits& limits) {
  Capabilities device;
  // Small subgroups leave a thread the most registers. Below 16, a GPU that offers more wastes its lanes.
  const std::uint32_t lanes = std::clamp(16U, is.v13.minSubgroupSize, is.v13.maxSubgroupSize);
  device.subgroup_size = static_cast<int>(lanes);
  device.max_threads = static_cast<int>(
      std::bit_floor(std::min({1024U, limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0],
                               std::min(is.v13.maxComputeWorkgroupSubgroups, 1024U) * lanes})));
  device.shared_bytes = static_cast<int>(std::min(limits.maxComputeSharedMemorySize, 256U << 10) / 16 * 16);
  device.push_constant_bytes = static_cast<int>(std::min(limits.maxPushConstantsSize, 256U));
  const auto all = [](auto... flags) { return ((flags != VK_FALSE) && ...); };
  const VkPhysicalDeviceVulkan12Properties& floats = is.v12;
  device.f16 = {all(floats.shaderRoundingModeRTEFloat16), all(floats.shaderSignedZeroInfNanPreserveFloat16),
                all(floats.shaderDenormPreserveFloat16)};
  device.f32 = {all(floats.shaderRoundingModeRTEFloat32), all(floats.shaderSignedZeroInfNanPreserveFloat32),
                all(floats.shaderDenormPreserveFloat32)};
  device.f64 = {all(floats.shaderRoundingModeRTEFloat64), all(floats.shaderSignedZeroInfNanPreserveFloat64),
                all(floats.shaderDenormPreserveFloat64)};
  device.has_f16 = all(has.v12.shaderFloat16);
  device.has_f64 = all(has.v10.shaderFloat64, floats.shaderSignedZeroInfNanPreserveFloat64);
  device.has_64_bit_atomics = all(has.v12.shaderBufferInt64Atomics);
  device.adds_f32_atomically = all(has.atomics.shaderBufferFloat32AtomicAdd);
  device.aliases_shared_memory =
      all(has.layout.workgroupMemoryExplicitLayout, has.layout.workgroupMemoryExplicitLayout8BitAccess,
          has.layout.workgroupMemoryExplicitLayout16BitAccess);
  device.reconverges = all(has.reconvergence.shaderSubgroupUniformControlFlow);
  device.cuts_loops = is.v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
  return device;
}

std::vector<MatrixShape> matrix_shapes_of(const Functions& vk, VkPhysicalDevice device, const Features& has) {
  namespace recent = vulkan_recent;
  if (has.matrices.cooperativeMatrix == VK_FALSE || vk.GetCooperativeMatrixProperties == nullptr ||
      environment("TEGULA_VULKAN_MATRICES") == "0")
    return {};
  struct Kind {
    DType dtype;
    std::uint32_t operands, sums;
    VkBool32 is_usable;
  };
  const std::array<Kind, 4> kinds{
      {{DType::f16, recent::float16, recent::float32, has.v12.shaderFloat16},
       {DType::bf16, recent::bfloat16, recent::float32, has.bfloat16.shaderBFloat16CooperativeMatrix},
       {DType::i8, recent::sint8, recent::sint32, VK_TRUE},
       {DType::u8, recent::uint8, recent::uint32, VK_TRUE}}};
  std::vector<MatrixShape> shapes;
  for (const auto& offer : listed<recent::CooperativeMatrixProperties>(
           [&](auto... list) { vk.GetCooperativeMatrixProperties(device, list...); })) {
    for (const Kind& kind : kinds) {
      if (kind.is_usable == VK_FALSE || offer.scope != recent::scope_subgroup ||
          offer.saturatingAccumulation != VK_FALSE || offer.AType != kind.operands || offer.BType != kind.operands ||
          offer.CType != kind.sums || offer.ResultType != kind.sums)
        continue;
      shapes.push_back(
          {kind.dtype, static_cast<int>(offer.MSize), static_cast<int>(offer.NSize), static_cast<int>(offer.KSize)});
    }
  }
  // The shape of 16 by 16 is the one that most programs use, and so the one that drivers do best.
  std::ranges::stable_sort(shapes, {}, [](const MatrixShape& shape) {
    return std::pair(std::abs(shape.rows * shape.columns - 256), -shape.depth);
  });
  return shapes;
}

}  // namespace

OpenedDevice open_with_features(const Functions& vk, const PhysicalDevice& physical, const std::string& name) {
  const VkPhysicalDeviceProperties& basic = physical.properties;
  if (basic.apiVersion < VK_API_VERSION_1_3)
    fail("cannot use {} ({}): its driver is for Vulkan 1.{}; upgrade it to one for 1.3", name, basic.deviceName,
         VK_API_VERSION_MINOR(basic.apiVersion));
  Extensions offered;
  for (const auto& extension : listed<VkExtensionProperties>(
           [&](auto... list) { vk.EnumerateDeviceExtensionProperties(physical.handle, nullptr, list...); }))
    offered.emplace(extension.extensionName);
  Features has(offered), used(offered);
  vk.GetPhysicalDeviceFeatures2(physical.handle, &has.all);
  const Properties is(vk, physical.handle, offered);
  std::vector<std::string_view> missing = choose_features(has, is, used);
  const auto families = listed<VkQueueFamilyProperties>(
      [&](auto... list) { vk.GetPhysicalDeviceQueueFamilyProperties(physical.handle, list...); });
  const auto family =
      std::ranges::find_if(families, [](const auto& each) { return (each.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; });
  if (family == families.end()) missing.emplace_back("a compute queue");
  if (!missing.empty()) fail("cannot use {} ({}): it lacks {}", name, basic.deviceName, join(missing, ", "));

  OpenedDevice opened;
  opened.family = static_cast<std::uint32_t>(family - families.begin());
  opened.timestamp_bits = family->timestampValidBits;
  opened.capabilities = capabilities_of(has, is, basic.limits);
  opened.capabilities.name = name;
  opened.matrix_shapes = matrix_shapes_of(vk, physical.handle, has);
  opened.sets_subgroup_size = (is.v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  // Only two vendors tell. The count only guides how finely the library's kernels split their work.
  const std::uint32_t told = basic.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU
                                 ? std::thread::hardware_concurrency()
                                 : is.nvidia.shaderSMCount + is.amd.activeComputeUnitCount;
  opened.multiprocessors = told > 0 ? static_cast<int>(told) : 32;
  opened.max_allocation = std::min(is.v11.maxMemoryAllocationSize, is.v13.maxBufferSize);
  opened.driver = text("{} {}", is.v12.driverName, is.v12.driverInfo);

  const float priority = 0.5F;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = opened.family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &used.all,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<std::uint32_t>(used.extensions.size()),
                                .ppEnabledExtensionNames = used.extensions.data()};
  check(vk.CreateDevice(physical.handle, &info, nullptr, &opened.device), "open " + name);
  return opened;
}

}  // namespace tegula::detail::vulkan
