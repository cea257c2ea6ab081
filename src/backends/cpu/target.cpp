#include "backends/cpu/target.hpp"

#include <algorithm>
#include <array>

#include "support/text.hpp"

namespace tegula::detail::cpu {
namespace {

constexpr std::array<std::string_view, 4> names{"baseline", "avx2", "avx512", "avx512_bf16"};

#ifdef __x86_64__
InstructionSet best_instruction_set() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
    return InstructionSet::baseline;
  if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq"))
    return InstructionSet::avx2;
  return __builtin_cpu_supports("avx512bf16") ? InstructionSet::avx512_bf16 : InstructionSet::avx512;
}
#endif

}  // namespace

Target Target::native() {
#ifdef __x86_64__
  __builtin_cpu_init();
  return {best_instruction_set(), __builtin_cpu_is("intel") != 0};
#else
  return {};
#endif
}

Target Target::named(std::string_view name) {
  const auto* const found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) fail("{} is not an instruction set; use one of {}", quote(name), join(names, ", "));
  const Target target{static_cast<InstructionSet>(found - names.begin()), native().needs_many_sequences};
  if (target.set > native().set) fail("this processor cannot run {}; its best is {}", name, native().name());
  return target;
}

std::string_view Target::name() const { return names.at(static_cast<std::size_t>(set)); }

std::vector<std::string> Target::compiler_options() const {
  if (set == InstructionSet::baseline) return {};
  if (set == InstructionSet::avx2) return {"-march=x86-64-v3"};
  std::vector<std::string> options{"-march=x86-64-v4", "-mprefer-vector-width=512"};
  if (has_bf16_dot_product()) options.emplace_back("-mavx512bf16");
  return options;
}

}  // namespace tegula::detail::cpu
