// Other code's work, as a step.
#include "runtime/device/backend.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/operations/dispatch.hpp"
#include "support/text.hpp"

namespace tegula::unsafe {

using namespace detail;

Operation<> external(std::string name, Device device, std::vector<Use> uses, std::function<void(void*)> function) {
  if (!function) fail("external {}: the function is empty", quote(name));
  for (const Use& use : uses) {
    const Device home = use.tensor.device();
    if (&Backend::of(home) == &Backend::of(device) || use.tensor.buffer->is_pinned()) continue;
    fail("external {}: it runs on {}, but a tensor that it uses is on {}", quote(name), device.name(), home.name());
  }
  return operation_of({std::move(name), &Backend::of(device), std::move(uses), std::move(function), true});
}

}  // namespace tegula::unsafe
