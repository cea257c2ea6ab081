// Takes, sorts and counts, whose elements go where their values say.
#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::detail::cpu {

void Emitter::emit_take(const Op& op) {
  const auto& [dtype, from] = type(op.operands[0]);
  const std::optional<View> held = view_of(op.operands[0]);
  View source = held ? *held : copy_of(op.operands[0], -1);
  const View result = allocate(type(op.result()));
  for_each_element(type(op.result()).shape, [&, shape = from, element = dtype](const Place& place) {
    Place own = place;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 1) own.index[axis] = "0";
    }
    own.index[op.axis] = define(text("i64(minimum<u32>({}, {}))", at(op.operands[1], place), shape[op.axis] - 1));
    write(result, place, read(source, element, own));
  });
  if (!held) release(source);
  settle(op.result(), result);
}

/// The lines are sorted where they lie in a copy, and the result is the start of each.
void Emitter::emit_sort(const Op& op) {
  const ir::Type& keys = type(op.operands[0]);
  const View lines = copy_of(op.operands[0], op.axis);
  for_each_element(with_extent(keys.shape, op.axis, 1), [&](const Place& first) {
    out_.line("call->sort({}, {}, {}, {});", address(lines, first), size_of(keys.dtype), keys.shape[op.axis],
              type(op.result()).shape[op.axis]);
  });
  settle(op.result(), lines);
}

void Emitter::emit_bincount(const Op& op) {
  const i64 bins = type(op.result()).shape[0];
  const View counts = allocate(type(op.result()));
  out_.line("__builtin_memset({}, 0, {});", counts.pointer, bins * size_of(DType::i32));
  for_each_element(type(op.operands[0]).shape, [&](const Place& place) {
    out_.line("if (u32({1}) < {2}) ++{0}[{1}];", counts.pointer, define(at(op.operands[0], place)), bins);
  });
  settle(op.result(), counts);
}

}  // namespace tegula::detail::cpu
