// Matmuls, as calls to prelude/matmul.hpp on views of the operands.
#include "backends/cpu/codegen/emitter.hpp"
#include "backends/cpu/prelude/call.hpp"

namespace tegula::detail::cpu {

void Emitter::emit_mma(const Op& op, const Region& region, int index) {
  const ir::Type& result = type(op.result());
  const Value start = op.operands[2];
  std::array<View, 2> factors;
  for (const int side : {0, 1}) {
    const Value factor = op.operands[side];
    const std::optional<View> view = view_of(factor);
    factors[side] = view ? *view : copy_of(factor, lane_axis_of(factor));
  }
  const auto& [a, b] = factors;

  const bool starts_at_zero = uses_.constant(start) == ir::Bits{0};
  const bool is_in_place =
      can_take_over(start, region, index) && views_[start].block != a.block && views_[start].block != b.block;
  const View accumulator = is_in_place ? take_over(start) : starts_at_zero ? allocate(result) : copy_of(start, -1);

  const auto& [dtype, a_shape] = type(op.operands[0]);
  if (!contains(kernel_.matmuls, dtype)) kernel_.matmuls.push_back(dtype);
  const auto routine = std::ranges::find(kernel_.matmuls, dtype) - kernel_.matmuls.begin();
  const i64 widest_panel_bytes = 4 * target_.vector_bytes();
  const i64 row_bytes = round_up(result.shape[-1] * size_of(result.dtype), widest_panel_bytes);
  const int workspace = take_block(std::min(a_shape[-1], packed_steps) * std::min(row_bytes, packed_row_bytes));

  const int first = result.shape.rank() - 2;
  const Place batch{{open_loop(0, first == 1 ? result.shape[0] : 1, 1)}};
  out_.line("const Matmul matmul{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, scratch + {}}};", result.shape[-2],
            result.shape[-1], a_shape[-1], address(a, batch), a.strides[first], a.strides[first + 1], address(b, batch),
            b.strides[first], b.strides[first + 1], address(accumulator, batch), starts_at_zero,
            !b.next_iteration.empty(), blocks_[workspace].offset);
  out_.line("call->matmuls[{}](&matmul);", routine);
  out_.close();
  blocks_[workspace].is_free = true;
  for (View& factor : factors) release(factor);
  settle(op.result(), accumulator);
}

}  // namespace tegula::detail::cpu
