#include "backends/cpu/codegen/generate.hpp"

#include "backends/cpu/codegen/emitter.hpp"
#include "backends/cpu/codegen/prelude.hpp"
#include "ir/type_rules.hpp"
#include "passes/pipeline.hpp"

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

Function lowered(Function function, const Specialization& specialization, Target target) {
  std::vector<Value> replacements(function.types.size(), -1);
  drop_what_is_settled(function.body, specialization, replacements);
  replace_uses(function.body, replacements);
  passes::lower_for_cpu(function, target.has_bf16_dot_product());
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
  return text("{}{}\nusing Element = {};\nusing Accumulator = {};\n{}", prelude::call, prelude::vectors,
              stored_type(operands), stored_type(accumulator_of(operands)), prelude::matmul);
}

}  // namespace tegula::detail::cpu
