// A derived kernel has other outputs than the forward one, and often another grid, so nothing in it can refer to the
// forward kernel's pieces or to its grid's extents.
#include "ir/op_table.hpp"
#include "passes/gradients/survey.hpp"

namespace tegula::detail::passes::gradients {
namespace {

class Flattener {
 public:
  explicit Flattener(Sweep& sweep) : sweep_(sweep), survey_(sweep) {}

  void flatten() {
    ir::Function& function = sweep_.function;
    std::vector<Value> replacements(function.types.size(), -1);
    function.body = edited(function, survey_.function.body, [&](Writer& write, const Op& op) {
      if (ir::is_tile_access(op.code)) return flatten_access(write, op);
      const std::optional<Value> answer = answer_query(write, op);
      if (answer) replacements[op.result()] = *answer;
      return answer.has_value();
    });
    ir::replace_uses(function.body, replacements);
    for (ir::Parameter& parameter : function.parameters) {
      if (parameter.is_written()) parameter.kind = ParameterKind::in, parameter.piece = {};
    }
    function.same_extents.clear();
  }

 private:
  i64 piece_of(int parameter, int axis) const {
    const bool is_split = parameter >= 0 && survey_.function.parameters[parameter].is_split_along(axis);
    return is_split ? survey_.function.parameters[parameter].piece[axis] : 0;
  }
  Value offset_of(Writer& write, int parameter, int axis) const {
    const i64 piece = piece_of(parameter, axis);
    return piece == 0 ? write.index(0) : write.apply(OpCode::multiply, sweep_.position(write, axis), piece);
  }

  std::optional<Value> answer_query(Writer& write, const Op& op) {
    if (op.code == OpCode::program_id) return sweep_.position(write, op.axis);
    if (op.code == OpCode::grid_extent) return sweep_.size(write, sweep_.grid[op.axis]);
    if (op.code != OpCode::tile_count || piece_of(op.parameter, op.axis) == 0) return std::nullopt;
    const Value extent = write.query(OpCode::extent, op.parameter, op.axis);
    const Value room = write.apply(OpCode::subtract, {extent, offset_of(write, op.parameter, op.axis)});
    return write.apply(OpCode::ceil_divide, write.apply(OpCode::minimum, room, piece_of(op.parameter, op.axis)),
                       op.tile_extent);
  }

  /// Relative to the piece. A check that may fail stays, so that the backward pass fails too.
  Value start_of(Writer& write, const Op& access, int axis, i64 tile_extent) const {
    const auto indices = ir::access_indices(access);
    if (indices.empty()) return write.index(0);
    if (access.addressing == Addressing::element) return indices[axis];
    const Op& check = *survey_.uses.definition(indices[axis]);
    const bool may_fail = !survey_.function.checks[check.check].is_settled();
    return write.apply(OpCode::multiply, may_fail ? indices[axis] : check.operands[0], tile_extent);
  }

  bool may_leave_piece(const Op& store, int axis, i64 tile_extent) const {
    const i64 piece = piece_of(store.piece_of, axis);
    const auto indices = ir::access_indices(store);
    if (indices.empty() || piece == 0 || piece >= sweep_.arguments[store.parameter].tensor.shape[axis]) return false;
    const i64 unit = store.addressing == Addressing::element ? 1 : tile_extent;
    const Interval start = survey_.range_of(survey_.form_of(indices[axis]) * unit);
    return start.low < 0 || start.high + tile_extent > piece;
  }

  bool flatten_access(Writer& write, const Op& op) const {
    const bool stores = op.code == OpCode::store;
    if (!stores && op.piece_of == op.parameter) return false;
    const Shape tile = write.type(ir::accessed_value(op)).shape;
    Op flat = op;
    flat.operands.resize(stores ? 1 : 0);
    flat.addressing = Addressing::element;
    flat.piece_of = -1;
    for (int axis = 0; axis < tile.rank(); ++axis) {
      const Value start = start_of(write, op, axis, tile[axis]);
      // What a store drops must get no gradient from the neighbour's piece.
      if (stores && may_leave_piece(op, axis, tile[axis])) {
        const Value is_kept = write.is_within(start, write.index(piece_of(op.piece_of, axis)), tile, axis);
        flat.operands[0] = write.masked(is_kept, flat.operands[0]);
      }
      flat.operands.push_back(write.apply(OpCode::add, {offset_of(write, op.piece_of, axis), start}));
    }
    write.ops.push_back(std::move(flat));
    return true;
  }

  Sweep& sweep_;
  const Survey survey_;
};

}  // namespace

void flatten_accesses(Sweep& sweep) { Flattener(sweep).flatten(); }

}  // namespace tegula::detail::passes::gradients
