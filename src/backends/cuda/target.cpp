#include "backends/cuda/target.hpp"

#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {

Target Target::named(std::string_view name) {
  const std::string_view plain = name.ends_with('a') ? name.substr(0, name.size() - 1) : name;
  const auto number = plain.starts_with("sm_") ? parse_count(plain.substr(3)) : std::nullopt;
  if (!number || *number > 999) fail("{} is not a CUDA target; name one as in \"sm_90\"", quote(name));
  const Target target{static_cast<int>(*number)};
  if (!target.is_supported()) fail("target {} is not supported; Tegula needs sm_80 (Ampere) or later", name);
  return target;
}

int Target::max_shared_bytes() const {
  if (sm == 80 || sm == 87) return 163 * 1024;
  if (sm >= 90 && sm < 120) return 227 * 1024;
  return 99 * 1024;  // the least of any supported card
}

std::string Target::name() const { return text("sm_{}", sm); }

}  // namespace tegula::detail::cuda
