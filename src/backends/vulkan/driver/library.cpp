#include "backends/vulkan/driver/library.hpp"

#include <algorithm>

#include "backends/vulkan/devices.hpp"
#include "support/system.hpp"
#include "support/text.hpp"
#include "support/threads.hpp"

namespace tegula::detail::vulkan {
namespace {

int preference(const PhysicalDevice& device) {
  const VkPhysicalDeviceType type = device.properties.deviceType;
  return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 2 : 1;
}

void load_library(Library& library) {
  std::string reason;
  const auto loader = SharedLibrary::open("libvulkan.so.1", reason);
  if (!loader) fail("no Vulkan loader was found ({}); install libvulkan1 and your GPU's Vulkan driver", reason);
  PFN_vkGetInstanceProcAddr find = nullptr;
  PFN_vkCreateInstance create = nullptr;
  loader->load(find, "vkGetInstanceProcAddr");
  loader->load(create, "vkCreateInstance");
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Tegula", .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance = nullptr;
  const VkResult result = create(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) fail("no Vulkan driver was found; install your GPU's");
  check(result, "start Vulkan");
  Functions& vk = library.vk;
  const auto load = [&]<class Function>(Function& function, const char* name) {
    return (function = reinterpret_cast<Function>(find(instance, name))) != nullptr;
  };
#define TEGULA_LOAD(name) \
  if (!load(vk.name, "vk" #name)) fail("the Vulkan loader lacks vk" #name "; upgrade it to one for Vulkan 1.3");
  TEGULA_VULKAN_FUNCTIONS(TEGULA_LOAD)
#undef TEGULA_LOAD
  load(vk.GetCooperativeMatrixProperties, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  const auto list = [&](std::uint32_t* count, VkPhysicalDevice* items) {
    if (vk.EnumeratePhysicalDevices(instance, count, items) < 0) *count = 0;
  };
  for (VkPhysicalDevice handle : listed<VkPhysicalDevice>(list))
    vk.GetPhysicalDeviceProperties(handle, &library.devices.emplace_back(PhysicalDevice{handle}).properties);
  std::ranges::stable_sort(library.devices, {}, preference);
  if (library.devices.empty()) fail("no Vulkan driver sees a device; install your GPU's, and check access to /dev/dri");
}

}  // namespace

const Library& Library::get() {
  static const auto* const instance = [] {
    auto* library = new Library;
    library->generation = fork_generation();
    try {
      load_library(*library);
    } catch (const Error& error) {
      library->why_empty = error.what();
    }
    return library;
  }();
  return *instance;
}

void check(VkResult result, std::string_view doing) {
  switch (result) {
    case VK_SUCCESS: return;
    case VK_ERROR_DEVICE_LOST:
      fail(
          "cannot {}: the Vulkan device is lost, and its tensors with it, so restart the process; a kernel may have "
          "run past the driver's time limit, or an unsafe one may have used a wrong address",
          doing);
    case VK_ERROR_OUT_OF_HOST_MEMORY: fail("cannot {}: the Vulkan driver is out of host memory", doing);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail("cannot {}: the GPU is out of memory; free some tensors, or stop other programs that use it", doing);
    default: fail("cannot {}: the Vulkan driver gave error {} (a VkResult)", doing, static_cast<int>(result));
  }
}

int device_count() { return static_cast<int>(Library::get().devices.size()); }

std::string why_absent() { return Library::get().why_empty; }

bool is_software(int ordinal) {
  return Library::get().devices.at(ordinal).properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

}  // namespace tegula::detail::vulkan
