// Only tokens order Tile IR's accesses. A launch's written tensors overlap nothing, so each has a chain of its own, and
// loads of an In need none.
#include "backends/tileir/lowering/lowering.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::tileir {

void start_chains(Lowering& lowering) {
  const Value start = lowering.build.apply(Code::make_token, Type::token(), {});
  lowering.chains.assign(lowering.function.parameters.size() + 1, {start, start});
}

int chain_of(const Lowering& lowering, const ir::Op& op) {
  if (op.code == OpCode::print) return count_of(lowering.function.parameters);
  if (ir::info(op.code).family != ir::Family::memory) return -1;
  if (op.parameter >= 0 && !lowering.function.parameters[op.parameter].is_written()) return -1;
  // An access by address may touch any tensor, and may publish what was written to any.
  return lowering.has_addresses ? 0 : op.parameter;
}

Value join_tokens(Value a, Value b) { return a.builder->apply(Code::join_tokens, Type::token(), {a, b}); }

void in_order(Lowering& lowering, const ir::Op& op, const std::function<Value(Value)>& access) {
  const int index = chain_of(lowering, op);
  if (index < 0) {
    access({});
    return;
  }
  Chain& chain = lowering.chains[index];
  // Later reads may not pass an atomic one.
  if (op.code == OpCode::load || (op.code == OpCode::gather && op.memory_order == unsafe::Order::weak)) {
    chain.touched = join_tokens(chain.touched, access(chain.written));
  } else {
    chain.written = chain.touched = access(chain.touched);
  }
}

bool are_iterations_apart(const Lowering& lowering, const ir::Op& loop, int chain) {
  std::vector<const ir::Op*> accesses;
  ir::walk(loop.regions[0], [&](const ir::Op& op) {
    if (chain_of(lowering, op) == chain) accesses.push_back(&op);
  });
  if (lowering.has_addresses || accesses.empty()) return false;
  const auto tile_extent = [&](const ir::Op* access, int axis) {
    return lowering.function.type(ir::accessed_value(*access)).shape[axis];
  };
  const auto follows_the_loop = [&](const ir::Op* access, int axis) {
    if (!ir::is_tile_access(access->code) || access->addressing != Addressing::tile) return false;
    const auto indices = ir::access_indices(*access);
    const ir::Op* check =
        axis < count_of(indices) ? lowering.uses.defined_by(indices[axis], OpCode::check_index) : nullptr;
    return check != nullptr && check->operands[0] == loop.regions[0].arguments[0];
  };
  for (int axis = 0; axis < max_rank; ++axis) {
    const auto is_apart = [&](const ir::Op* access) {
      return follows_the_loop(access, axis) && tile_extent(access, axis) == tile_extent(accesses[0], axis);
    };
    if (std::ranges::all_of(accesses, is_apart)) return true;
  }
  return false;
}

}  // namespace tegula::detail::tileir
