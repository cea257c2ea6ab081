#include "runtime/device/step.hpp"

#include "runtime/tensors/tensor.hpp"

namespace tegula::detail {

std::vector<Claim> Task::claims() const {
  std::vector<Claim> all;
  for (const auto& [tensor, writes] : uses)
    all.push_back(claim_of(address_of(tensor), span_of(tensor) * size_of(tensor.dtype), writes));
  return all;
}

std::string RecordedStep::name() const {
  const Launch* launch = std::get_if<Launch>(&work);
  return launch != nullptr ? LaunchAccess::kernel(*launch).signature().name : std::get<Task>(work).name;
}

}  // namespace tegula::detail
