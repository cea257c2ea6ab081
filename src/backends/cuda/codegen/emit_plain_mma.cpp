// Products of any type and shape, on the ordinary cores: both operands go to shared memory, and each thread sums its
// own elements of the result.
#include "backends/cuda/codegen/emitter.hpp"

namespace tegula::detail::cuda {

using namespace ir;

void emit_plain_mma(Emitter& emitter, const Op& op) {
  const Type& result = emitter.type(op.result());
  const Type& first = emitter.type(op.operands[0]);
  const Layout& layout = emitter.layouts.of(op.result());
  const Fragment sums = emitter.define(op.result(), layout, emitter.get(op.operands[2], layout).at("i"));
  const Fragment a = emitter.get(op.operands[0]);
  const Fragment b = emitter.get(op.operands[1]);
  const std::vector<ScratchTile> operands = share(emitter, {{op.operands[0], a}, {op.operands[1], b}}, false);

  const int rank = result.shape.rank();
  const auto factor = [&](int operand) {
    std::vector<std::string> position = clamped_positions(layout, result.shape, "i");
    position[rank - 1 - operand] = std::string("k");
    return text("{}({})", is_narrow(first.dtype) ? "widen" : name_of(result.dtype), operands[operand].at(position));
  };
  const std::string sum = is_float(result.dtype)
                              ? text("fma({}, {}, {})", factor(0), factor(1), sums.at("i"))
                              : text("add(multiply({}, {}), {})", factor(0), factor(1), sums.at("i"));
  emitter.out.open("NO_UNROLL for (int k = 0; k < {}; ++k)", first.shape[-1]);
  emitter.for_each(layout, text("{} = {}", sums.at("i"), sum));
  emitter.out.close();
  emitter.bind(op.result(), sums);
}

}  // namespace tegula::detail::cuda
