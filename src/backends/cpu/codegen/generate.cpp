#include "backends/cpu/codegen/generate.hpp"

#include "backends/cpu/codegen/emitter.hpp"
#include "backends/cpu/codegen/prelude.hpp"
#include "ir/type_rules.hpp"
#include "passes/expand.hpp"
#include "passes/liveness.hpp"
#include "passes/skip_choices.hpp"
#include "passes/widen_narrow_floats.hpp"

namespace tegula::detail::cpu {
namespace {

using namespace ir;

/// Removes the checks that this launch cannot fail, and what only a GPU or the proofs can use.
void drop_what_is_settled(Region& region, const Specialization& specialization, std::vector<Value>& replacements) {
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) drop_what_is_settled(inner, specialization, replacements);
  }
  std::erase_if(region.ops, [&](const Op& op) {
    const bool is_settled = info(op.code).family == Family::check && !specialization.checks[op.check];
    if (!is_settled && op.code != OpCode::inline_ptx) return op.code == OpCode::assume;
    if (!op.results.empty())
      replacements[op.result()] = op.code == OpCode::check_index ? op.operands.front() : op.operands.back();
    return true;
  });
}

/// Casts the operands of each product to a type that the processor multiplies.
void widen_factors(Function& function, Region& region, Target target) {
  std::vector<Op> ops;
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) widen_factors(function, inner, target);
    for (int index = 0; op.code == OpCode::mma && index < 2; ++index) {
      const auto [dtype, shape] = function.type(op.operands[index]);
      const DType wide = accumulator_of(dtype);
      if (dtype == wide || (dtype == DType::bf16 && target.has_bf16_products())) continue;
      Op& cast = ops.emplace_back();
      cast.code = OpCode::cast;
      cast.operands = {op.operands[index]};
      cast.results = {op.operands[index] = function.new_value({wide, shape})};
    }
    ops.push_back(std::move(op));
  }
  region.ops = std::move(ops);
}

Function lowered(Function function, const Specialization& specialization, Target target) {
  std::vector<Value> replacements(function.types.size(), -1);
  drop_what_is_settled(function.body, specialization, replacements);
  replace_uses(function.body, replacements);
  passes::fold_counts(function);
  passes::remove_dead_code(function);
  passes::expand_scaled_matmuls(function);
  passes::expand_packing(function);
  widen_factors(function, function.body, target);
  passes::widen_narrow_floats(function);
  passes::expand_functions(function);
  passes::skip_masks(function);
  passes::add_shortcuts(function);
  return function;
}

}  // namespace

GeneratedKernel generate(const Function& function, const Specialization& specialization, Target target) {
  const Function ready = lowered(function, specialization, target);
  GeneratedKernel kernel = Emitter(ready, specialization, target).emit();
  const bool has_maths = kernel.source.find("_f32(") != std::string::npos;
  kernel.source = text("{}{}{}{}\n{}", prelude::call, prelude::vectors, prelude::arithmetic,
                       has_maths ? prelude::maths : "", kernel.source);
  return kernel;
}

std::string product_source(DType operands) {
  return text("{}{}\nusing Element = {};\nusing Sum = {};\n{}", prelude::call, prelude::vectors, stored_type(operands),
              stored_type(accumulator_of(operands)), prelude::product);
}

}  // namespace tegula::detail::cpu
