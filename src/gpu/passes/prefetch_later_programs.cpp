// A multiprocessor has room for only one or two programs that hold a long row, so memory would stand idle while they
// reduce it. Each therefore brings into L2 the tiles of the program that will take its place.
#include "gpu/block/editor.hpp"
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

constexpr i64 least_elements = 1 << 14;
constexpr int max_loads = 4;

/// Whether the load's place follows from the program's position alone, and differs between programs.
bool is_own_tile(const ir::Function& function, const ir::Op& load) {
  const passes::Slice steps = passes::backward_slice(function, [&](const ir::Op& root) { return &root == &load; });
  const auto is_plain = [&](const ir::Op* step) {
    const ir::Family family = ir::info(step->code).family;
    return step == &load || family == ir::Family::source || family == ir::Family::elementwise;
  };
  const auto is_position = [](const ir::Op* step) { return step->code == OpCode::program_id; };
  return std::ranges::all_of(steps.ops, is_plain) &&
         (load.piece_of >= 0 || std::ranges::any_of(steps.ops, is_position));
}

/// Whether a long tile waits in registers for a reduction. A program that only sums its tile, as a matrix-vector
/// product does, leaves room for many others, and the prefetch would cost it registers.
bool holds_a_row(const ir::Function& function) {
  const auto is_long = [&](ir::Value value) { return element_count(function.type(value).shape) >= least_elements; };
  const passes::Slice steps =
      passes::backward_slice(function, [&](const ir::Op& op) { return std::ranges::any_of(op.results, is_long); });
  return std::ranges::any_of(steps.ops,
                             [&](const ir::Op* op) { return op->code == OpCode::reduce && is_long(op->operands[0]); });
}

}  // namespace

void prefetch_later_programs(Kernel& kernel) {
  ir::Function& function = kernel.main().function;
  const std::vector<ir::Op>& ops = function.body.ops;
  const auto reduction = std::ranges::find(ops, OpCode::reduce, &ir::Op::code);
  if (reduction == ops.end() || !kernel.target.prefetches || !kernel.pipelines.empty() ||
      !kernel.specialization.is_small_grid || !holds_a_row(function))
    return;
  std::vector<const ir::Op*> loads;
  Note note(Note::Kind::later_program);
  for (const ir::Op& op : std::span(ops.begin(), reduction)) {
    const i64 elements = op.code == OpCode::load ? element_count(function.type(op.result()).shape) : 0;
    if (elements < least_elements || count_of(loads) == max_loads || !is_own_tile(function, op)) continue;
    loads.push_back(&op);
    note.count += static_cast<int>(elements);
  }
  if (loads.empty()) return;
  const passes::Slice slice = passes::backward_slice(function, [&](const ir::Op& op) { return contains(loads, &op); });
  Editor editor(function);
  ir::OpWriter& write = editor.after(*loads.back());
  ir::Op later = write.op(OpCode::branch, {write.constant(DType::boolean, 1)});
  later.regions = {{{}, Cloner(function, slice).clone_all(function.body), {}}, {}};
  annotate(later, note);
  for (ir::Op& op : later.regions[0].ops) {
    if (op.code == OpCode::load) annotate(op, Note(Note::Kind::prefetch));
  }
  write.ops.push_back(std::move(later));
  editor.commit();
}

}  // namespace tegula::detail::gpu
