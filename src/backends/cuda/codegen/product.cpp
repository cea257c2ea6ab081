#include "backends/cuda/codegen/product.hpp"

namespace tegula::detail::cuda {

using namespace ir;

Product::Product(Emitter& emitter, const Op& op)
    : emitter_(emitter),
      op_(op),
      dtype_(emitter.type(op.operands[0]).dtype),
      result_(emitter.type(op.result())),
      layout_(Layout::accumulator(result_.shape, 0, 1, emitter.plan.threads)),
      columns_(round_up(static_cast<int>(result_.shape[1]), 16)),
      depth_(static_cast<int>(emitter.type(op.operands[0]).shape[1])),
      steps_(divide_up(depth_, instruction_depth(dtype_))),
      blocks_(layout_.register_count() / (columns_ / 2)),
      operands_{find(0), find(1)} {}

bool Product::prepare_operands() {
  const bool uses_scratch = stage();
  if (operands_[0].in_registers) pack_first_operand();
  return uses_scratch;
}

std::string Product::ptx_type(int index) const {
  const DType dtype = emitter_.type(op_.operands[index]).dtype;
  return std::string(dtype == DType::i8 ? "s8" : name_of(dtype));
}

Product::Operand Product::find(int index) {
  const Value value = op_.operands[index];
  const Type& type = emitter_.type(value);
  const int k_axis = 1 - index;
  Operand operand;
  if (const auto view = emitter_.plan.views.find(value); view != emitter_.plan.views.end()) {
    const Stream& stream = emitter_.plan.streams[view->second.stream];
    operand.tile = stream.tile;
    operand.is_transposed = view->second.axes[k_axis] != stream.column_axis;
    operand.address = sum_of({text("ring{}.data()", stream.ring), text("{}", stream.offset)});
    return operand;
  }
  const Fragment fragment = emitter_.get(value);
  const bool is_16_bit = size_of(dtype_) == 2;
  operand.in_registers =
      index == 0 && is_16_bit && fragment.layout == Layout::accumulator(type.shape, 0, 1, emitter_.plan.threads);
  operand.is_transposed = is_16_bit && !operand.in_registers && fragment.layout.fastest_axis() == index;
  operand.tile = shared_operand(type, index, operand.is_transposed ? index : k_axis, emitter_.plan.threads);
  operand.fragment = fragment;
  return operand;
}

/// Writes the operands that are in neither a ring nor the right registers to the scratch space, swizzled.
bool Product::stage() {
  const auto is_staged = [](const Operand& operand) { return operand.fragment && !operand.in_registers; };
  int bytes = 0;
  for (const Operand& operand : operands_) bytes += is_staged(operand) ? operand.tile.footprint() : 0;
  if (bytes == 0) return false;
  emitter_.claim_scratch(bytes);
  if (depth_ % instruction_depth(dtype_) != 0) {  // the padding along K is summed too
    emitter_.out.line("for (int i = thread; i < {}; i += {}) shared_at<u32>(0)[i] = 0;", bytes / 4,
                      emitter_.plan.threads);
    emitter_.barrier();
  }
  int start = 0;
  for (const int index : {0, 1}) {
    if (!is_staged(operands_[index])) continue;
    write_swizzled(index, start);
    operands_[index].address = text("shared_address({})", start);
    start += operands_[index].tile.footprint();
  }
  if (emitter_.plan.is_hopper) emitter_.out.line("fence_async_proxy();");
  emitter_.barrier();
  return true;
}

void Product::write_swizzled(int index, int start) {
  const Operand& operand = operands_[index];
  const Fragment& fragment = operand.fragment.value();
  const Layout& layout = fragment.layout;
  const Shape& shape = emitter_.type(op_.operands[index]).shape;
  const SharedTile& tile = operand.tile;
  const int column_axis = operand.is_transposed ? index : 1 - index;
  const int vector = power_of_two_factor(
      shape[column_axis], std::min(layout.run_along(column_axis), widest_access_bytes / tile.element_size));
  const std::string offset = text(
      "{0} / {1} * {2} + {3} * {4} + {0} % {1} * {5}", grouped(layout.position(column_axis, "i")), tile.slab_columns(),
      tile.slab_bytes(), grouped(layout.position(1 - column_axis, "i")), tile.swizzle_bytes(), tile.element_size);
  std::vector<std::string> elements{fragment.at("i")};
  for (int j = 1; j < vector; ++j) elements.push_back(fragment.at(text("i + {}", j)));

  emitter_.for_each(
      layout,
      text("*shared_at<Vector<{}, {}>>({} + swizzle<{}>({})) = {{{}}}", emitter_.type(op_.operands[index]).dtype,
           vector, start, tile.swizzle_bytes(), offset, join(elements, ", ")),
      sole_copy(layout, shape), vector);
}

/// Eight registers of an accumulator, packed in pairs, are exactly the first operand of one instruction.
void Product::pack_first_operand() {
  Operand& operand = operands_[0];
  const Fragment& fragment = operand.fragment.value();
  const auto bits = [&](const std::string& index) {
    return text("{} < {} ? u16({}) : 0", fragment.layout.position(1, index), depth_, fragment.at(index));
  };
  const std::string pair =
      depth_ % instruction_depth(dtype_) == 0 ? fragment.pair() : text("pack({}, {})", bits("i"), bits("i + 1"));
  operand.address = emitter_.fresh_name("packed");
  emitter_.out.line("u32 {}[{}];", operand.address, fragment.layout.register_count() / 2);
  emitter_.for_each(fragment.layout, text("{}[i / 2] = {}", operand.address, pair), {}, 2);
}

}  // namespace tegula::detail::cuda
