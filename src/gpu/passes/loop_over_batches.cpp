// A batch of small matmuls is shared out among warps. A batch of large ones would only make every stage and accumulator
// larger, so its members run one after another.
#include "gpu/block/editor.hpp"
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::gpu {
namespace {

/// One member with a result of this size has work for all the warps.
constexpr i64 least_looped_elements = i64{128} * 128;

/// The extent of the kernel's batches, or 1 if they differ or are of small matmuls.
i64 large_batch_of(const ir::Function& function) {
  i64 batch = 0;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (!is_mma(op)) return;
    const Shape& shape = function.type(op.result()).shape;
    const i64 own = shape.rank() == 3 && shape[1] * shape[2] >= least_looped_elements ? shape[0] : 1;
    batch = batch == 0 || batch == own ? own : 1;
  });
  return std::max<i64>(batch, 1);
}

bool is_batch(const ir::Type& type, i64 batch) { return type.shape.rank() == 3 && type.shape[0] == batch; }

/// Whether the operation can run once for each member, and then needs nothing of the others.
bool keeps_members_apart(const ir::Function& function, const ir::Op& op, i64 batch) {
  const auto is_batched = [&](ir::Value value) { return is_batch(function.type(value), batch); };
  if (std::ranges::none_of(op.operands, is_batched) && std::ranges::none_of(op.results, is_batched)) {
    const bool is_memory = ir::info(op.code).family == ir::Family::memory;
    if (is_memory) return op.parameter >= 0 && !function.parameters[op.parameter].is_written();
    return op.code != OpCode::print && op.code != OpCode::inline_ptx;
  }
  switch (op.code) {
    case OpCode::load:
    case OpCode::store: return op.addressing == Addressing::tile;
    case OpCode::reshape: return is_batched(op.operands[0]) && is_batched(op.result());
    case OpCode::permute: return op.order[0] == 0;
    case OpCode::reduce:
    case OpCode::scan:
    case OpCode::concatenate: return op.axis != 0;
    case OpCode::iota:
    case OpCode::broadcast:
    case OpCode::mma: return true;
    default: return ir::is_control(op.code) || (ir::is_elementwise(op.code) && op.code != OpCode::inline_ptx);
  }
}

/// Has a load or store move only that member's tile.
void select_member(const ir::Function& function, ir::Op& access, ir::OpWriter& write, ir::Value member, i64 batch) {
  if (ir::access_indices(access).empty()) {
    const bool is_own_piece = access.piece_of == access.parameter;
    for (int axis = 0; axis < function.parameters[access.parameter].rank; ++axis) {
      ir::Op position = write.op(is_own_piece ? OpCode::constant : OpCode::program_id, {});
      if (!is_own_piece) position.axis = axis;
      access.operands.push_back(write.append(std::move(position), {DType::i64, {}}));
    }
    if (!is_own_piece) access.piece_of = -1;
  }
  ir::Value& index = access.operands[access.code == OpCode::store ? 1 : 0];
  index = write.apply(OpCode::add, {write.apply(OpCode::multiply, index, batch), member});
}

}  // namespace

void loop_over_batches(ir::Function& function) {
  const i64 batch = large_batch_of(function);
  const auto mixes_members = [&](const ir::Op& op) { return !keeps_members_apart(function, op, batch); };
  if (batch == 1 || holds_within(function.body, mixes_members)) return;
  const ir::Value member = function.new_value({DType::i64, {}});
  Editor editor(function);
  ir::walk(function.body, [&](ir::Op& op) {
    if (ir::is_tile_access(op.code) && is_batch(function.type(ir::accessed_value(op)), batch))
      select_member(function, op, editor.before(op), member, batch);
    if (op.code == OpCode::iota && op.axis == 0 && is_batch(function.type(op.result()), batch)) {
      op.operands = {editor.before(op).cast(member, function.type(op.result()).dtype)};
      op.code = OpCode::broadcast, op.axis = -1;
    }
  });
  editor.commit();
  for (ir::Type& type : function.types) {
    if (is_batch(type, batch)) type.shape[0] = 1;
  }
  ir::OpWriter write(function, function.where);
  ir::Op loop = write.op(
      OpCode::loop, {write.constant(DType::i64, 0), write.constant(DType::i64, batch), write.constant(DType::i64, 1)});
  loop.regions = {{{member}, std::move(function.body.ops), {}}};
  write.ops.push_back(std::move(loop));
  function.body.ops = std::move(write.ops);
}

}  // namespace tegula::detail::gpu
