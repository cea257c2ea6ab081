#include "backends/bundles/entry.hpp"

#include "backends/bundles/fingerprint.hpp"
#include "ir/printer.hpp"
#include "passes/promote_accumulators.hpp"
#include "support/hash.hpp"
#include "support/text.hpp"

namespace tegula::detail::bundles {
namespace {

std::string describe_with_constants(const ir::Parameter& parameter) {
  constexpr std::array kinds{"In", "Out", "Atomic", "Scalar", "Const"};
  const std::string start = text("{}<{}", kinds.at(static_cast<std::size_t>(parameter.kind)), parameter.dtype);
  if (parameter.kind == ParameterKind::constant) return text("{}> {:#x}", start, parameter.bits);
  if (parameter.kind == ParameterKind::scalar) return start + ">";
  return text("{}, {}>{}{}", start, parameter.rank,
              parameter.kind == ParameterKind::out ? " " + to_string(parameter.piece) : "",
              parameter.ragged_axis >= 0 ? text(" ragged {}", parameter.ragged_axis) : "");
}

std::string numbering_of(ir::Function function) {
  std::string checks;
  ir::walk(function.body, [&](ir::Op& op) {
    op.where = {};
    if (op.check >= 0) checks += text(" {}", op.check);
  });
  return digest(text("{}{} of {}", ir::print(function), checks, function.checks.size()));
}

std::string variant_of(Specialization specialization) {
  specialization.late_inputs = 0;
  return digest(without_unused(specialization).key());
}

std::string options_of(const Specialization& specialization) {
  Specialization bare;
  bare.options = specialization.options;
  return digest(bare.key());
}

/// Preconditions are left out, since the launch itself always tests them.
std::vector<bool> open_checks(const ir::Function& function) {
  std::vector<bool> open(function.checks.size());
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.check < 0) return;
    const ir::Check& check = function.checks[op.check];
    open[op.check] = !check.is_settled() && check.kind != ir::CheckKind::precondition;
  });
  return open;
}

bool is_implied(const TensorSpecialization& assumed, const TensorSpecialization& given, int element_size) {
  const auto& [unit_axis, alignment, unit_alignment, is_small, repeats, even_axes] = assumed;
  // `alignment` describes the strides of the other axes, so it says nothing if the unit axis differs.
  const bool is_aligned = unit_axis == given.unit_axis
                              ? alignment <= given.alignment && unit_alignment <= given.unit_alignment
                              : unit_axis < 0 && alignment <= element_size;
  return is_aligned && (!is_small || given.is_small) && (repeats || !given.repeats) &&
         (even_axes & ~given.even_axes) == 0;
}

}  // namespace

Identity Identity::of(const TracedKernel& kernel) {
  return kernel.built<Identity>("identity", [&] {
    const ir::Function& function = kernel.function();
    // Code that was compiled from the same trace without these passes computes something else, and must not match.
    std::string computes = bundles::fingerprint(kernel.as_traced());
    if (kernel.is_masked()) computes = digest(computes + " masked");
    if (passes::has_accumulators_to_promote(function)) computes = digest(computes + " promoted");
    return Identity{function.name, join(function.parameters, ", ", describe_with_constants), computes,
                    numbering_of(function)};
  });
}

Specialization without_unused(Specialization specialization) {
  if (specialization.assumes_even_axes()) return specialization;
  for (TensorSpecialization& tensor : specialization.tensors) tensor.even_axes = 0;
  return specialization;
}

Entry compile_entry(const TracedKernel& kernel, const Specialization& specialization, cuda::Target target) {
  return {Identity::of(kernel),
          target.sm,
          without_unused(specialization),
          variant_of(specialization),
          options_of(specialization),
          specialization.checks == open_checks(kernel.function()),
          compile_for_gpu(kernel.function(), specialization, target)};
}

Specialization general_specialization(const ir::Function& function, Specialization specialization) {
  for (std::size_t index = 0; index < function.parameters.size(); ++index) {
    const ir::Parameter& parameter = function.parameters[index];
    if (parameter.is_tensor()) specialization.tensors[index] = {.alignment = size_of(parameter.dtype), .repeats = true};
  }
  specialization.checks = open_checks(function);
  specialization.is_small_grid = specialization.has_few_programs = false;
  specialization.options = {};
  return specialization;
}

bool serves(const Entry& entry, const Identity& identity, const Specialization& specialization,
            const ir::Function& function) {
  // Binding every field makes a new one a compile error here, until it is compared below.
  const auto& [tensors, checks, grid_rank, is_small_grid, has_few_programs, generator, options, late_inputs] =
      entry.specialization;
  if (generator != specialization.generator || tensors.size() != specialization.tensors.size() ||
      grid_rank < specialization.grid_rank || (is_small_grid && !specialization.is_small_grid) ||
      (has_few_programs && !specialization.has_few_programs) || (specialization.late_inputs & ~late_inputs) != 0) {
    return false;
  }
  // Our own clusters need an even number of rows.
  const bool pairs_rows =
      generator == Generator::own && entry.code.generated.is_persistent && entry.code.generated.cluster_blocks > 1;
  if (pairs_rows && (!specialization.options.clustered || grid_rank != specialization.grid_rank)) return false;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (!is_implied(tensors[index], specialization.tensors[index], size_of(function.parameters[index].dtype)))
      return false;
  }
  // The even axes and the remaining checks both refer to one particular optimised IR.
  if (entry.makes_every_check && !entry.assumes_even_axes()) return true;
  return entry.identity.numbering == identity.numbering &&
         std::ranges::equal(checks, specialization.checks,
                            [](bool is_made, bool is_needed) { return is_made || !is_needed; });
}

bool is_exact(const Entry& entry, const Identity& identity, const Specialization& specialization) {
  return entry.identity.numbering == identity.numbering && entry.variant == variant_of(specialization);
}

int score(const Entry& entry, const Specialization& specialization) {
  int assumptions = 0;
  for (const TensorSpecialization& tensor : entry.specialization.tensors)
    assumptions +=
        tensor.alignment + tensor.unit_alignment + (tensor.unit_axis >= 0 ? 1 : 0) + (tensor.is_small ? 1 : 0);
  return 2 * (2 * assumptions + (entry.code.can_fail ? 0 : 1)) + (entry.options == options_of(specialization) ? 1 : 0);
}

}  // namespace tegula::detail::bundles
