#include "ir/op_table.hpp"
#include "ir/op_writer.hpp"
#include "passes/expand.hpp"
#include "passes/intervals.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes {
namespace {

using ir::Op;
using ir::OpWriter;
using ir::Value;

class RaggedExpander {
 public:
  explicit RaggedExpander(ir::Function& function) : function_(function), axis_(function.ragged_axis()) {}

  void run() {
    OpWriter write(function_, function_.where);
    const int output = static_cast<int>(std::ranges::find(function_.parameters, axis_, &ir::Parameter::ragged_axis) -
                                        function_.parameters.begin());
    const i64 piece = function_.parameters[output].piece[axis_];
    const Value row = ask(write, OpCode::program_id, -1, axis_), zero = write.constant(DType::i64, 0);
    const Value extent = ask(write, OpCode::extent, output, axis_);
    for (int column = 0; column < ir::segment_fields; ++column) {
      Op load = write.op(OpCode::load, {row, write.constant(DType::i64, column)});
      load.parameter = function_.segment_table();
      load.addressing = Addressing::element;
      const Value field = write.reshape(write.append(std::move(load), {DType::i64, {1, 1}}), {});
      // The clamp changes no offset, but shows that it is small.
      fields_.push_back(
          column == 0 ? field : write.apply(OpCode::maximum, {write.apply(OpCode::minimum, {field, extent}), zero}));
    }
    length_ = write.apply(
        OpCode::maximum, {write.apply(OpCode::subtract, {field(SegmentField::end), field(SegmentField::start)}), zero});
    if (piece != whole) length_ = write.apply(OpCode::minimum, length_, piece);

    Op runs = write.op(OpCode::branch, {write.apply(OpCode::less_equal, {zero, field(SegmentField::index)})});
    replacements_.assign(function_.types.size(), -1);
    runs.regions = {rewritten(std::move(function_.body)), {}};
    write.ops.push_back(std::move(runs));
    function_.body = {{}, std::move(write.ops), {}};
    ir::replace_uses(function_.body, replacements_);
    for (ir::Parameter& parameter : function_.parameters) {
      if (std::exchange(parameter.ragged_axis, -1) >= 0) parameter.piece[axis_] = whole;
    }
  }

 private:
  Value field(SegmentField which) const { return fields_[static_cast<int>(which)]; }
  bool is_ragged(int parameter) const { return parameter >= 0 && function_.parameters[parameter].ragged_axis >= 0; }

  static Value ask(OpWriter& write, OpCode code, int parameter, int axis) {
    Op question = write.op(code, {});
    question.parameter = parameter;
    question.axis = axis;
    question.tile_extent = code == OpCode::tile_count ? 1 : 0;
    return write.append(std::move(question), {DType::i64, {}});
  }

  ir::Region rewritten(ir::Region region) {
    OpWriter write(function_);
    for (Op& op : region.ops) {
      for (ir::Region& inner : op.regions) inner = rewritten(std::move(inner));
      write.where = op.where;
      if (op.code == OpCode::segment) {
        replacements_[op.result()] = fields_[op.axis];
      } else if (op.code == OpCode::tile_count && is_ragged(op.parameter) && op.axis == axis_) {
        replacements_[op.result()] = write.apply(OpCode::ceil_divide, length_, op.tile_extent);
      } else {
        if (is_ragged(op.piece_of) && ir::is_tile_access(op.code)) index_each_element(write, op);
        if (is_ragged(op.piece_of)) count_from_tensor(write, op);
        write.ops.push_back(std::move(op));
      }
    }
    region.ops = std::move(write.ops);
    return region;
  }

  /// A load becomes a gather, and a store a scatter, still within the piece.
  void index_each_element(OpWriter& write, Op& access) const {
    const Shape tile = write.type(ir::accessed_value(access)).shape;
    const auto indices = ir::access_indices(access);
    std::vector<Value> operands{write.constant(DType::boolean, 1, tile)};
    for (int axis = 0; axis < tile.rank(); ++axis) {
      const Value length = axis == axis_ ? length_ : ask(write, OpCode::tile_count, access.piece_of, axis);
      const Shape line = with_extent(filled_shape(tile.rank(), 1), axis, tile[axis]);
      Value position = write.iota(DType::i64, line, axis);
      if (!indices.empty()) {
        // Any index further out masks every element just the same, and could overflow.
        const bool counts_tiles = access.addressing != Addressing::element;
        const Value near = write.apply(
            OpCode::maximum,
            write.apply(OpCode::minimum,
                        {indices[axis], counts_tiles ? write.apply(OpCode::ceil_divide, length, tile[axis]) : length}),
            -tile[axis]);
        position = write.apply(
            OpCode::add,
            {write.broadcast(write.apply(OpCode::multiply, near, counts_tiles ? tile[axis] : 1), line), position});
      }
      const Value is_inside = write.apply(
          OpCode::bit_and, {write.apply(OpCode::less_equal, {write.constant(DType::i64, 0, line), position}),
                            write.apply(OpCode::less, {position, write.broadcast(length, line)})});
      operands[0] = write.apply(OpCode::bit_and, {operands[0], write.broadcast(is_inside, tile)});
      operands.push_back(write.broadcast(position, tile));
    }
    if (access.code == OpCode::store) operands.push_back(access.operands[0]);
    access.code = access.code == OpCode::store ? OpCode::scatter : OpCode::gather;
    access.addressing = Addressing::tile;
    access.operands = std::move(operands);
  }

  /// An input has no pieces of its own, so its other axes move too.
  void count_from_tensor(OpWriter& write, Op& access) const {
    const ir::Parameter& output = function_.parameters[access.piece_of];
    const bool is_input = access.parameter != access.piece_of;
    for (int axis = 0; axis < output.rank; ++axis) {
      if (axis != axis_ && !(is_input && output.is_split_along(axis))) continue;
      const Value start =
          axis == axis_ ? field(SegmentField::start)
                        : write.apply(OpCode::multiply, ask(write, OpCode::program_id, -1, axis), output.piece[axis]);
      Value& index = access.operands[1 + axis];
      index = write.apply(OpCode::add, {write.broadcast(start, write.type(index).shape), index});
    }
    if (is_input) access.piece_of = -1;
  }

  ir::Function& function_;
  int axis_;
  std::vector<Value> fields_, replacements_;
  Value length_ = -1;
};

}  // namespace

void expand_ragged_pieces(ir::Function& function) {
  if (function.ragged_axis() >= 0) RaggedExpander(function).run();
}

}  // namespace tegula::detail::passes
