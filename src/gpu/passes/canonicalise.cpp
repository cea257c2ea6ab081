#include "gpu/block/editor.hpp"
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"
#include "passes/expand.hpp"
#include "passes/padding/masks.hpp"
#include "passes/promote_accumulators.hpp"
#include "passes/simplify.hpp"
#include "passes/skip_choices.hpp"
#include "passes/widen_narrow_floats.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

using ir::Op;
using ir::OpWriter;
using ir::Value;

/// The operation that defines `value`, if it has that code, stands in `user`'s region, and has no other user.
const Op* sole_source(const ir::Uses& uses, Value value, OpCode code, const Op& user) {
  const bool is_own = uses.users(value).size() == 1 && &uses.region(value) == &uses.region(user.result());
  return is_own ? uses.defined_by(value, code) : nullptr;
}

void fuse_accumulations(ir::Function& function) {
  const ir::Uses uses(function);
  ir::replace_ops(function, [&](const Op& op, OpWriter& write) -> std::optional<Value> {
    for (int side = 1; op.code == OpCode::add && side >= 0; --side) {
      const Op* reshape = sole_source(uses, op.operands[side], OpCode::reshape, op);
      const Op* product =
          sole_source(uses, reshape != nullptr ? reshape->operands[0] : op.operands[side], OpCode::mma, op);
      if (product == nullptr || uses.constant(product->operands[2]) != 0) continue;
      Op fused = *product;
      const ir::Type type = write.type(product->result());
      fused.operands[2] = write.reshape(op.operands[1 - side], type.shape);
      return write.reshape(write.append(std::move(fused), type), write.type(op.result()).shape);
    }
    return std::nullopt;
  });
}

/// The compiler of the printed code may not do this, or two threads' copies of a value could differ.
void contract(ir::Function& function) {
  const ir::Uses uses(function);
  ir::replace_ops(function, [&](const Op& op, OpWriter& write) -> std::optional<Value> {
    if ((op.code != OpCode::add && op.code != OpCode::subtract) || !ir::is_float(write.type(op.result()).dtype))
      return std::nullopt;
    for (const int side : {0, 1}) {
      const Op* product = sole_source(uses, op.operands[side], OpCode::multiply, op);
      if (product == nullptr) continue;
      const auto term = [&](int which, Value value) {
        return op.code == OpCode::subtract && which == 1 ? write.apply(OpCode::negate, {value}) : value;
      };
      return write.apply(
          OpCode::fma, {term(side, product->operands[0]), product->operands[1], term(1 - side, op.operands[1 - side])});
    }
    return std::nullopt;
  });
}

/// Reasons about the indices of gathers, scatters and atomics as linear forms.
class AccessRewriter {
 public:
  AccessRewriter(ir::Function& function, const Specialization& specialization)
      : function_(function),
        programs_(specialization.is_small_grid ? small_limit : passes::max_tensor_size),
        uses_(function),
        masks_(function, uses_, nullptr),
        editor_(function) {}

  void rewrite() {
    ir::walk(function_.body, [&](Op& op) {
      if (op.code == OpCode::check_elements && is_checked_by_its_mask(op))
        function_.checks[op.check].place = ir::CheckPlace::proved;
      if (op.code == OpCode::minimum) drop_needless_clamp(op);
      if (op.code == OpCode::gather && op.parameter >= 0 && !function_.parameters[op.parameter].is_written())
        make_load(op);
      if (op.code == OpCode::atomic && op.parameter >= 0 && op.atomic == AtomicKind::add) note_box(op);
    });
    editor_.commit();
  }

 private:
  using Linear = passes::padding::Linear;
  using Mask = passes::padding::Mask;

  const std::optional<Linear>& form_of(Value value) const { return masks_.forms().of(value); }
  bool is_exact(Value value) const { return masks_.forms().is_exact(value, programs_); }
  Mask at_most(const Linear& a, const Linear& b, Value tile) {
    return masks_.inequality(a - b, function_.type(tile).shape);
  }

  /// Where an index lies inside a whole tensor.
  Mask within(Value index, int parameter, int axis) {
    const Linear last = Linear::of(passes::padding::tensor_extent(parameter, axis)) - Linear::number(1);
    return masks_.both(at_most(form_of(index).value(), last, index), at_most({}, form_of(index).value(), index));
  }

  bool is_checked_by_its_mask(const Op& check) {
    const Op* count = uses_.definition(check.operands[1]);
    if (count->code != OpCode::tile_count || !is_exact(check.operands[0]) ||
        function_.parameters[count->parameter].is_split_along(count->axis)) {
      return false;
    }
    return masks_.implies(masks_.of(check.operands[2]), within(check.operands[0], count->parameter, count->axis));
  }

  /// An index that is clamped only where its mask is off would hide that it is contiguous.
  void drop_needless_clamp(const Op& clamp) {
    const Value index = clamp.operands[0];
    if (!ir::is_integer(function_.type(index).dtype) || !form_of(clamp.operands[1]) || !is_exact(index)) {
      return;
    }
    const auto masks_it = [&](const Op* user) {
      const bool is_access = ir::is_indexed_access(user->code);
      if (!is_access && user->code != OpCode::check_elements) return false;
      if (is_access && contains(ir::indexed_operands(function_, *user).values, clamp.result())) return false;
      return masks_.implies(masks_.of(user->operands[is_access ? 0 : 2]),
                            at_most(*form_of(index), *form_of(clamp.operands[1]), index));
    };
    if (std::ranges::all_of(uses_.users(clamp.result()), masks_it)) editor_.replace(clamp.result(), index);
  }

  /// A tile's first element, if it is made of scalars and iotas.
  std::optional<Value> first_of(OpWriter& write, Value value, int& budget) const {
    if (function_.type(value).is_scalar()) return value;
    const Op* op = uses_.definition(value);
    if (op == nullptr || --budget < 0) return std::nullopt;
    const DType dtype = function_.type(value).dtype;
    if (op->code == OpCode::iota) return write.constant(dtype, 0);
    if (ir::is_rearrangement(op->code) && op->code != OpCode::extract) return first_of(write, op->operands[0], budget);
    if (!ir::is_elementwise(op->code)) return std::nullopt;
    Op scalar = *op;
    for (Value& operand : scalar.operands) {
      const auto first = first_of(write, operand, budget);
      if (!first) return std::nullopt;
      operand = *first;
    }
    return write.append(std::move(scalar), {dtype, {}});
  }

  /// Its extent along each axis of the tensor, and for each long one of those, the tile's axis.
  struct Box {
    Shape extents, followed;
  };

  /// If the access is to a box, and its mask turns off only what lies outside the tensor.
  std::optional<Box> box_of(const Op& access) {
    const Shape& shape = function_.type(access.result()).shape;
    const ir::IndexedOperands indexed = ir::indexed_operands(function_, access);
    Box box;
    Mask inside = masks_.throughout({});
    for (int axis = 0; axis < count_of(indexed.indices); ++axis) {
      const std::optional<Linear>& form = form_of(indexed.indices[axis]);
      if (!form || !is_exact(indexed.indices[axis])) return std::nullopt;
      box.extents.push_back(1);
      for (const auto& [symbol, factor] : form->terms) {
        if (!passes::padding::is_coordinate(symbol)) continue;
        const int own = passes::padding::coordinate(symbol);
        if (factor != 1 || box.extents[axis] > 1 || contains(box.followed, own)) return std::nullopt;
        box.extents[axis] = shape[own];
        box.followed.push_back(own);
      }
      inside = masks_.both(inside, within(indexed.indices[axis], access.parameter, axis));
    }
    if (box.followed.rank() == 0 || element_count(box.extents) != element_count(shape) ||
        !masks_.implies(inside, masks_.of(indexed.mask)))
      return std::nullopt;
    return box;
  }

  void note_box(Op& addition) {
    const std::optional<Box> box = box_of(addition);
    if (!box) return;
    Note note(Note::Kind::box);
    note.order = filled_shape(function_.type(addition.result()).shape.rank(), -1);
    for (int index = 0; index < box->followed.rank(); ++index)
      note.order[static_cast<int>(box->followed[index])] = long_axes(box->extents)[index];
    annotate(addition, note);
  }

  /// A gather of a box is a load at an offset.
  void make_load(const Op& gather) {
    const std::optional<Box> found = box_of(gather);
    if (!found) return;
    const auto& [box, followed] = *found;
    const ir::Type type = function_.type(gather.result());
    const ir::IndexedOperands indexed = ir::indexed_operands(function_, gather);
    OpWriter& write = editor_.before(gather);
    Op load = gather;
    load.code = OpCode::load;
    load.addressing = Addressing::element;
    load.operands = {};
    for (const Value index : indexed.indices) {
      int budget = 64;
      const auto first = first_of(write, index, budget);
      if (!first) return;
      load.operands.push_back(*first);
    }
    Value tile = write.reshape(write.append(std::move(load), {type.dtype, box}), permuted(box, long_axes(box)));
    Op permute = write.op(OpCode::permute, {tile});
    for (const i64 axis : long_axes(type.shape))
      permute.order.push_back(std::ranges::find(followed, axis) - followed.begin());
    if (!std::ranges::is_sorted(permute.order))
      tile = write.append(std::move(permute), {type.dtype, permuted(type.shape, long_axes(type.shape))});
    editor_.replace(gather.result(), write.reshape(tile, type.shape));
  }

  ir::Function& function_;
  i64 programs_;
  ir::Uses uses_;
  passes::padding::Masks masks_;
  Editor editor_;
};

void drop_settled_checks(ir::Function& function, const Specialization& specialization) {
  for (std::size_t index = 0; index < specialization.checks.size(); ++index) {
    if (!specialization.checks[index]) function.checks[index].place = ir::CheckPlace::proved;
  }
  Editor editor(function);
  ir::walk(function.body, [&](const Op& op) {
    if (op.check < 0 || !function.checks[op.check].is_settled()) return;
    editor.erase(op);
    if (!op.results.empty()) editor.replace(op.result(), op.operands[op.code == OpCode::check_elements ? 2 : 0]);
  });
  editor.commit();
}

}  // namespace

void canonicalise(Kernel& kernel) {
  ir::Function& function = kernel.main().function;
  passes::expand_scaled_matmuls(function);
  fuse_accumulations(function);
  passes::remove_dead_code(function);
  if (kernel.target.truncates_8_bit_sums) passes::promote_accumulators(function);
  if (holds_within(function.body, [](const Op& op) { return ir::is_indexed_access(op.code); }))
    AccessRewriter(function, kernel.specialization).rewrite();
  drop_settled_checks(function, kernel.specialization);
  passes::expand_ragged_pieces(function);
  passes::fold_counts(function);
  passes::widen_narrow_floats(function);
  loop_over_batches(function);
  passes::simplify(function);
  passes::remove_dead_code(function);
  if (kernel.target.has_fma) contract(function);
  passes::remove_dead_code(function);
  passes::skip_masks(function);
  passes::add_shortcuts(function);
  ir::walk(function.body, [&](Op& op) {
    if (op.code == OpCode::branch && passes::is_shortcut(function, op)) annotate(op, Note(Note::Kind::shortcut));
  });
}

}  // namespace tegula::detail::gpu
