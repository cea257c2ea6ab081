// Matmuls seed their accumulators' layout, and then the largest remaining tiles one that suits their accesses. Each
// seed spreads through every operation that can keep elements in their threads. Where two meet, a cheap value is
// computed again in the layout that wants it, and any other is converted.
#include "gpu/block/constant_positions.hpp"
#include "gpu/block/editor.hpp"
#include "gpu/passes/copies.hpp"
#include "gpu/passes/layout_inference.hpp"
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

using ir::Op;
using ir::Value;

/// Of one thread.
constexpr int max_held_bytes = 128;

/// Writes the inferred layouts into the function, with all the conversions that they need.
class Materialiser {
 public:
  Materialiser(Kernel& kernel, Role& role, const ir::Uses& uses, const LayoutInference& inferred)
      : kernel_(kernel), role_(role), function_(role.function), uses_(uses), inferred_(inferred), editor_(function_) {
    for (Value value = 0; value < count_of(function_.types); ++value) role.layouts.push_back(inferred.of(value));
  }

  void run() {
    // This comes first, since placing an operation changes its operands.
    ir::walk(function_.body, [&](const Op& op) {
      if (op.code == OpCode::take && constant_positions(function_, uses_, op)) fixed_takes_.insert(&op);
    });
    std::vector<Op*> flexible;
    ir::walk(function_.body, [&](Op& op) {
      if (op.results.size() == 1 && inferred_.is_flexible(op.result())) return flexible.push_back(&op);
      if (op.results.size() == 1 && inferred_.shared().find(op.result()) != nullptr) return;
      place(op);
    });
    for (const auto& [yield, layout] : yields_) *yield = obtain(*yield, layout);
    for (auto op = flexible.rbegin(); op != flexible.rend(); ++op) {
      const Value value = (*op)->result();
      if (passes::has_effect(function_, **op) && !versions_.contains(value)) obtain(value, inferred_.of(value));
      editor_.erase(**op);
    }
    editor_.commit();
    role_.layouts.resize(function_.types.size());
  }

 private:
  const Shape& shape_of(Value value) const { return function_.type(value).shape; }
  Layout layout_of(Value value) const { return role_.layouts[value]; }

  Value laid_out(Value value, const Layout& layout) {
    role_.layouts.resize(function_.types.size());
    role_.layouts[value] = layout;
    return value;
  }

  /// Just after a value's definition, so that a loop does not convert what is made outside it.
  ir::OpWriter& after_definition(Value value) {
    if (const Op* definition = uses_.definition(value)) return editor_.after(*definition);
    return editor_.at_start(uses_.region(value), uses_.owner(value)->where);
  }

  Value obtain(Value value, const Layout& layout) {
    const bool is_flexible = inferred_.is_flexible(value);
    if (!is_flexible && layout_of(value) == layout) return value;
    for (const Value version : versions_[value]) {
      if (layout_of(version) == layout) return version;
    }
    const bool is_repeated =
        is_flexible && (layout == layout_of(value) || !inferred_.takes_a_line_a_lane(*uses_.definition(value), layout));
    Op op = is_repeated ? *uses_.definition(value)
                        : block_op(Note(Note::Kind::convert), {is_flexible ? obtain_as_it_is(value) : value},
                                   after_definition(value).where);
    if (is_repeated && !is(op, Note::Kind::read)) give_operands(op, layout);
    const Value version =
        laid_out(after_definition(value).append(std::move(op), ir::Type(function_.type(value))), layout);
    versions_[value].push_back(version);
    return version;
  }
  Value obtain_as_it_is(Value value) { return obtain(value, layout_of(value)); }

  /// For an operation that works in `layout`, on operands of that shape or on scalars, or that rearranges a tile.
  void give_operands(Op& op, const Layout& layout) {
    const bool rearranges = ir::info(op.code).family == ir::Family::tile;
    for (int index = 0; index < count_of(op.operands); ++index) {
      Value& operand = op.operands[index];
      if (element_count(shape_of(operand)) == 1 && !ir::is_packing(op.code)) continue;
      const std::optional<Layout> wanted = rearranges ? operand_layout(function_, op, index, layout) : layout;
      // The lowering moves elements between any two layouts, but a broadcast or a packing only within each thread.
      const bool must_match = !rearranges || op.code == OpCode::broadcast || ir::is_packing(op.code);
      operand = wanted && (must_match || inferred_.is_flexible(operand)) ? obtain(operand, *wanted)
                                                                         : obtain_as_it_is(operand);
    }
  }

  void place(Op& op) {
    if (is_mma(op)) return place_matmul(op);
    if (ir::is_control(op.code)) return place_control(op);
    if (op.code == OpCode::reduce || op.code == OpCode::scan) return place_combination(op);
    if (op.code == OpCode::take) return place_take(op);
    if (op.code == OpCode::sort) return void(op.operands[0] = obtain(op.operands[0], inferred_.of_scan(op)));
    if (op.code == OpCode::bincount) return void(op.operands[0] = obtain_as_it_is(op.operands[0]));
    if (op.code == OpCode::print) op.operands[0] = obtain_as_it_is(op.operands[0]);
    if (op.code == OpCode::store) op.operands[0] = obtain(op.operands[0], choose_store(op));
    if (op.code == OpCode::load) laid_out(op.result(), inferred_.of_access(op));
    if (op.code == OpCode::scatter) give_operands(op, inferred_.of_access(op));
    if (op.results.size() != 1 || op.code == OpCode::extended) return;
    if (ir::is_packing(op.code) && !operand_layout(function_, op, 0, layout_of(op.result()))) {
      // The parts of one element are wanted in different threads, so it is split where it lies.
      laid_out(op.result(),
               layout_of(op.operands[0]).regrouped(shape_of(op.operands[0]), shape_of(op.result())).value());
    }
    give_operands(op, layout_of(op.result()));
  }

  void place_control(Op& op) {
    const bool is_loop = op.code == OpCode::loop;
    for (int index = 0; index < count_of(op.results); ++index) {
      const Layout layout = layout_of(op.results[index]);
      if (is_loop) laid_out(op.regions[0].arguments[1 + index], layout);
      if (is_loop || is(op, Note::Kind::shortcut)) {
        Value& operand = op.operands[(is_loop ? ir::loop_bound_count : 0) + index];
        operand = obtain(operand, layout);
      }
      for (ir::Region& region : op.regions) yields_.emplace_back(&region.yields[index], layout);
    }
  }

  void place_combination(Op& op) {
    const std::size_t count = op.results.size();
    const Layout from = op.code == OpCode::scan ? inferred_.of_scan(op) : layout_of(op.operands[0]);
    for (std::size_t index = 0; index < count; ++index) {
      op.operands[index] = obtain(op.operands[index], from);
      // Totals that pass through shared memory can land in any layout.
      const bool is_free = op.code == OpCode::reduce && from.crosses_warps(op.axis, kernel_.target.warp_size);
      laid_out(op.results[index], op.code == OpCode::scan ? from
                                  : is_free               ? layout_of(op.results[0])
                                                          : from.renamed(names_within(shape_of(op.result()))));
    }
  }

  void place_take(Op& op) {
    const bool is_fixed = fixed_takes_.contains(&op);
    const Value source = op.operands[0];
    op.operands[0] = is_fixed ? obtain_as_it_is(source) : write_to(Buffer::flat(function_.type(source)), source);
    op.operands[1] = obtain(op.operands[1], layout_of(op.result()));
  }

  /// Just after its definition, so that a loop does not write again what is made outside it.
  Value write_to(const Buffer& buffer, Value value) {
    Note note(Note::Kind::write);
    note.buffer = count_of(kernel_.buffers);
    kernel_.buffers.push_back(buffer);
    const Value source = obtain_as_it_is(value);
    ir::OpWriter& write = after_definition(value);
    return laid_out(write.append(block_op(note, {source}, write.where), ir::Type(function_.type(value))), {});
  }

  void place_matmul(Op& op) {
    const Matmul matmul = note_of(op)->matmul;
    const int rank = shape_of(op.result()).rank(), depth = static_cast<int>(shape_of(op.operands[0])[-1]);
    op.operands[2] = obtain(op.operands[2], matmul.accumulator);
    laid_out(op.result(), matmul.accumulator);
    for (const int side : {0, 1}) {
      Value& operand = op.operands[matmul.operand_on(side)];
      if (inferred_.shared().find(operand) != nullptr) continue;
      const Layout fragment = fragment_layout(matmul, side, rank, depth);
      const bool stays = takes_registers(matmul, side) &&
                         (inferred_.is_flexible(operand) ? !inferred_.is_loaded_by_threads(operand)
                                                         : layout_of(operand).threads() == fragment.threads());
      // With no pipeline, shared memory is short, and a small A that a loop never changes is better held in registers.
      const bool is_held = !kernel_.target.has_async_copies && side == 0 && takes_registers(matmul, side) &&
                           uses_.owner(operand) != uses_.owner(op.result()) && !inferred_.is_flexible(operand) &&
                           fragment.register_count() * size_of(function_.type(operand).dtype) <= max_held_bytes;
      operand = stays || is_held ? obtain(operand, fragment) : share(operand, matmul, side, fragment);
    }
  }

  /// Writes an operand to shared memory, contiguous as its threads hold it if the instruction can read it so.
  Value share(Value value, const Matmul& matmul, int side, const Layout& fragment) {
    const ir::Type type = function_.type(value);
    const int operand = matmul.operand_on(side), rank = type.shape.rank();
    const int outer = Matmul::outer_axis(operand, rank), inner = Matmul::inner_axis(operand, rank);
    const bool may_transpose = !matmul.is_asynchronous() || matmul.instruction->transposes;
    const int axis = may_transpose && layout_of(value).fastest_axis() == outer ? outer : inner;
    ir::Type padded = type;
    if (matmul.instruction != nullptr)
      padded.shape[outer] = round_up(std::max<i64>(fragment.reach(outer), type.shape[outer]), 16);
    Buffer buffer = matmul.instruction == nullptr   ? Buffer::compact(type, axis)
                    : kernel_.target.loads_operands ? Buffer::pitched(padded, axis)
                                                    : Buffer::swizzled(padded, axis);
    if (matmul.is_asynchronous()) buffer.widen_slabs(false);
    if (matmul.instruction != nullptr) buffer.pad_for(buffer.view, fragment);
    buffer.is_read_by_warpgroups = matmul.is_asynchronous();
    return write_to(buffer, value);
  }

  /// A bulk store is not clipped at a piece's edge, and is not ordered with any other access. Along a row it clips only
  /// to whole pieces of 16 bytes: an H100 overwrites the rest of one that the edge cuts.
  Layout choose_store(Op& store) {
    const Value value = store.operands[0];
    const ir::Type& type = function_.type(value);
    const TensorSpecialization& tensor = kernel_.specialization.tensors[store.parameter];
    const Shape& piece = function_.parameters[store.parameter].piece;
    bool is_bulk = kernel_.target.has_bulk_copies && kernel_.ambition == Ambition::overlapped &&
                   suits_bulk_copies(tensor, type) && tensor.unit_alignment == widest_access_bytes &&
                   store.addressing != Addressing::element && uses_.accesses(store.parameter).size() == 1 &&
                   !inferred_.is_flexible(value) &&
                   bulk_store_row_axis(layout_of(value), type, tensor.unit_axis) >= 0 && !may_repeat(store);
    for (int axis = 0; axis < type.shape.rank(); ++axis)
      is_bulk = is_bulk && (piece[axis] == whole || piece[axis] % type.shape[axis] == 0);
    if (is_bulk) annotate(store, Note(Note::Kind::bulk_store));
    return is_bulk ? layout_of(value) : inferred_.of_access(store);
  }

  /// Whether two iterations of a loop could store to one tile.
  bool may_repeat(const Op& store) const {
    return holds_within(function_.body, [&](const Op& loop) {
      return loop.code == OpCode::loop && holds_within(loop, [&](const Op& inner) { return &inner == &store; }) &&
             (loop.is_while || !contains(ir::access_indices(store), loop.regions[0].arguments[0]));
    });
  }

  Kernel& kernel_;
  Role& role_;
  ir::Function& function_;
  const ir::Uses& uses_;
  const LayoutInference& inferred_;
  Editor editor_;
  std::unordered_set<const Op*> fixed_takes_;
  std::unordered_map<Value, std::vector<Value>> versions_;
  std::vector<std::pair<Value*, Layout>> yields_;  // they wait until their definitions have been placed
};

/// A kernel that passes elements between threads again and again, as a sorting network does, may gain from fewer
/// threads that each hold a longer run.
LayoutStyle choose_style(const Kernel& kernel, const Role& role, const ir::Uses& uses) {
  constexpr int least_exchanges = 16;
  LayoutStyle best{role.threads};
  int exchanges = 0;
  i64 elements = 1;
  ir::walk(role.function.body, [&](const Op& op) {
    exchanges += op.code == OpCode::reduce || op.code == OpCode::extract ? 1 : 0;
    for (const Value value : op.results) elements = std::max(elements, element_count(role.function.type(value).shape));
  });
  if (exchanges < least_exchanges || !kernel.pipelines.empty() || holds_within(role.function.body, is_mma)) return best;
  double least = 0.8 * LayoutInference(kernel, role.function, uses, best).cost();
  const int fewest =
      std::clamp(next_power_of_two(static_cast<int>(elements)) / 32, kernel.target.warp_size, role.threads);
  for (const int threads : {role.threads, kernel.specialization.options.warps > 0 ? role.threads : fewest}) {
    for (const bool has_long_runs : {false, true}) {
      const double cost = LayoutInference(kernel, role.function, uses, {threads, has_long_runs}).cost();
      if (cost < least) least = cost, best = {threads, has_long_runs};
    }
  }
  return best;
}

}  // namespace

void assign_layouts(Kernel& kernel) {
  for (Role& role : kernel.roles) {
    {
      const ir::Uses uses(role.function);
      const LayoutStyle style = choose_style(kernel, role, uses);
      role.threads = style.threads;
      const LayoutInference inferred(kernel, role.function, uses, style);
      Materialiser(kernel, role, uses, inferred).run();
    }
    passes::remove_dead_code(role.function);
  }
}

}  // namespace tegula::detail::gpu
