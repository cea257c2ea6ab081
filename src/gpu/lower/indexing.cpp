// Takes and counts, which address shared memory by data.
#include "gpu/lower/lowering.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {

void Lowering::lower_take(const ir::Op& op, const SharedTile& source) {
  const auto& [dtype, from] = type(op.operands[0]);
  const Layout& own = layout(op.result());
  const Shape strides = row_major_strides(from);
  const int group = next_group();
  kernel.remark(function, op, "through shared memory");
  Exprs elements;
  for (int index = 0; index < own.register_count(); ++index) {
    const Shape place = position_of(own.registers(), index, from.rank());
    Expr address = source.address;
    for (int axis = 0; axis < from.rank(); ++axis) {
      // The minimum serves a position out of range, a register that overhangs, and an axis that broadcasts.
      const Expr at =
          (axis == op.axis ? get(op.operands[1])[index] : thread_position(own, axis) + place[axis]).to(DType::u32);
      address = address + min(at, at.like(from[axis] - 1)) * (strides[axis] * size_of(dtype));
    }
    thread::Op load = build.op(Code::load_shared, {address});
    load.access = {source.access.buffer, -1, group};
    elements.push_back(build.from_words(build.add(std::move(load), thread::word_types(size_of(dtype))), dtype, 1)[0]);
  }
  bind(op.result(), std::move(elements));
}

void Lowering::lower_bincount(const ir::Op& op) {
  const ir::Type& counts = type(op.result());
  const Layout &from = layout(op.operands[0]), &to = layout(op.result());
  const SharedTile bins = new_scratch(Buffer::flat(counts));
  write(bins, counts, to, {0}, Exprs(to.register_count(), build.constant(DType::i32, 0)));
  const int group = next_group();
  kernel.remark(function, op, "by atomics on shared memory");
  for (int index = 0; index < from.register_count(); ++index) {
    const Expr bin = get(op.operands[0])[index].to(DType::u32);
    const Expr is_counted =
        (bin < counts.shape[0]) & is_owner(from) & is_within(from, type(op.operands[0]).shape, index);
    thread::Op count = build.op(Code::add_shared, {bins.address + bin * size_of(DType::i32), is_counted, build.u32(1)});
    count.access = {bins.access.buffer, -1, group};
    count.memory_order = unsafe::Order::relaxed, count.scope = unsafe::Scope::program;
    build.add(std::move(count));
  }
  bind(op.result(), read(bins, counts, to, {0}));
}

}  // namespace tegula::detail::gpu
