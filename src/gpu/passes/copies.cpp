#include "gpu/passes/copies.hpp"

#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

/// Each costs a pass over the kernel, and a tensor map among its arguments.
constexpr std::size_t max_copies = 16;
constexpr int max_box_extent = 256;

bool only_renames(const ir::Op& op) {
  return contains(std::array{OpCode::permute, OpCode::reshape, OpCode::extract, OpCode::bitcast}, op.code);
}

bool rounds_to_tf32(const ir::Function& function, const ir::Op& op) {
  return op.code == OpCode::cast && function.type(op.result()).dtype == DType::tf32;
}

/// Only a box with one axis of rows is cut into several.
bool fits_boxes(const Shape& tile, int contiguous_axis) {
  const Shape rows = without_axis(tile, contiguous_axis);
  return std::ranges::all_of(
      rows, [&](i64 extent) { return extent <= max_box_extent || (extent == element_count(rows) && extent % 8 == 0); });
}

}  // namespace

bool suits_bulk_copies(const TensorSpecialization& tensor, const ir::Type& tile) {
  constexpr int max_bulk_rank = 5;
  return tensor.is_small && tensor.unit_axis >= 0 && tensor.alignment == widest_access_bytes &&
         tile.shape.rank() <= max_bulk_rank &&
         tile.shape[tensor.unit_axis] * size_of(tile.dtype) % widest_access_bytes == 0;
}

bool can_run_ahead(const ir::Function& function, const ir::Op& op) {
  if (ir::info(op.code).family == ir::Family::memory)
    return op.parameter >= 0 && !function.parameters[op.parameter].is_written();
  // A failed check would end a while loop in the main role alone.
  return !op.is_while && op.code != OpCode::inline_ptx && op.code != OpCode::mma && !is(op, Note::Kind::shortcut) &&
         !is(op, Note::Kind::wait);
}

std::optional<bool> is_transposed_for(const MatrixInstruction& instruction, const View& view, int operand,
                                      DType dtype) {
  const int rank = count_of(view.axes);
  const int outer = Matmul::outer_axis(operand, rank), inner = Matmul::inner_axis(operand, rank);
  const bool is_transposed = view.runs_along(outer, View::columns) && view.runs_along(inner, View::rows);
  if (is_transposed ? !instruction.transposes
                    : !(view.runs_along(inner, View::columns) && view.runs_along(outer, View::rows)))
    return std::nullopt;
  // Each matrix must start on a group of 8 rows, and on a slab or on a step along K.
  const auto is_whole_step = [&](int axis, i64 step) {
    return axis == View::rows ? step % 8 == 0 : step * size_of(dtype) % (is_transposed ? 128 : 32) == 0;
  };
  const bool has_whole_batches = rank == 2 || std::ranges::all_of(view.axes[0], [&](const Digit& digit) {
                                   return is_whole_step(digit.axis, digit.stride);
                                 });
  if (!has_whole_batches || !is_whole_step(View::rows, view.origin[0]) || !is_whole_step(View::columns, view.origin[1]))
    return std::nullopt;
  return is_transposed;
}

CopyAnalysis::CopyAnalysis(const Kernel& kernel, const ir::Uses& uses)
    : kernel_(kernel), function_(kernel.main().function), uses_(uses), axes_(function_, kernel.specialization) {}

const CopyAnalysis::Copy& CopyAnalysis::of(const ir::Op& load) {
  if (const auto found = copies_.find(&load); found != copies_.end()) return found->second;
  return copies_[&load] = examine(load);
}

CopyAnalysis::Copy CopyAnalysis::examine(const ir::Op& load) const {
  const Target& target = kernel_.target;
  if (!target.has_async_copies) return {};
  if (kernel_.ambition == Ambition::plain)
    return {std::nullopt, "the tiles leave no room in shared memory for a pipeline", "use smaller tiles"};
  if (load.parameter < 0 || function_.parameters[load.parameter].is_written())
    return {std::nullopt, "the kernel may write this memory, so it cannot be read ahead", "pass it as a tg::In"};
  if (load.bits != 0)
    return {std::nullopt, "a copy pads with zeros",
            "state no padding, or choose the elements with tg::where afterwards"};
  if (std::ranges::count_if(copies_, [](const auto& entry) { return entry.second.buffer.has_value(); }) >=
      i64{max_copies})
    return {std::nullopt, "the kernel has too many loads to pipeline", "use tg::range in place of a host loop"};
  const ir::Type& type = function_.type(load.result());
  const auto [axis, vector] = axes_.of_access(load);
  const int vector_bytes = vector * size_of(type.dtype);
  Copy copy;
  if (vector_bytes < widest_access_bytes) {
    copy.reason = "its rows are not known to be contiguous, and to start on multiples of 16 bytes";
    copy.remedy = "pad the tensor's rows to a multiple of 16 bytes, and make offsets along them multiples of that too";
  }
  if (axis < 0 || vector_bytes < 4 || type.dtype == DType::boolean) return copy;
  const passes::Slice slice = passes::backward_slice(function_, [&](const ir::Op& op) { return &op == &load; });
  if (!std::ranges::all_of(slice.ops, [&](const ir::Op* op) { return can_run_ahead(function_, *op); })) {
    return {std::nullopt,
            "its position depends on a matmul, a loop that may end early, or memory that the kernel writes",
            "compute positions from inputs, and from a tg::range with no break_if"};
  }
  Buffer& buffer = copy.buffer.emplace(Buffer::swizzled(type, axis));
  buffer.vector = vector;
  // Without matmuls, rows are long, and would take many boxes.
  buffer.is_bulk = target.has_bulk_copies && holds_within(function_.body, is_mma) && load.code == OpCode::load &&
                   vector_bytes == widest_access_bytes &&
                   suits_bulk_copies(kernel_.specialization.tensors[load.parameter], type) &&
                   fits_boxes(type.shape, axis);
  buffer.rounds_to_tf32 = buffer.is_bulk && type.dtype == DType::f32 && is_only_cast_to_tf32(load.result());
  return copy;
}

bool CopyAnalysis::is_only_cast_to_tf32(ir::Value value) const {
  return std::ranges::all_of(uses_.users(value), [&](const ir::Op* user) {
    return rounds_to_tf32(function_, *user) ||
           ((user->code == OpCode::permute || user->code == OpCode::reshape) && is_only_cast_to_tf32(user->result()));
  });
}

const ir::Op* CopyAnalysis::source_of(ir::Value value) const {
  const ir::Op* op = uses_.definition(value);
  while (op != nullptr && (only_renames(*op) || rounds_to_tf32(function_, *op))) op = uses_.definition(op->operands[0]);
  return op != nullptr && (op->code == OpCode::load || op->code == OpCode::gather) ? op : nullptr;
}

std::optional<View> CopyAnalysis::view_of(ir::Value value) {
  const ir::Op* load = source_of(value);
  if (load == nullptr || !of(*load).buffer) return std::nullopt;
  const Buffer& buffer = of(*load).buffer.value();
  std::vector<const ir::Op*> chain;
  for (const ir::Op* op = uses_.definition(value); op != load; op = uses_.definition(op->operands[0]))
    chain.push_back(op);
  std::optional<View> view = buffer.view;
  for (auto op = chain.rbegin(); view && op != chain.rend(); ++op) {
    if ((*op)->code != OpCode::cast || !buffer.rounds_to_tf32) view = view->after(function_, **op, uses_);
  }
  return view;
}

}  // namespace tegula::detail::gpu
