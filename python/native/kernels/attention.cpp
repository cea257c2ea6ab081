// Attention, and the steps of decoding around it.
#include <tegula/kernels/attention.hpp>
#include <tegula/kernels/decode_attention.hpp>
#include <tegula/kernels/kv_cache.hpp>
#include <tegula/kernels/rope.hpp>

#include "definitions.hpp"

namespace tegula::detail::python {

void define_attention(nanobind::module_& module) {
  def(
      module, "attention",
      [](const AnyOutput& out, const AnyInput& q, const AnyInput& k, const AnyInput& v, bool causal,
         std::optional<float> scale) {
        return visit_short_floats(q, [&](auto typed) {
          return kernels::attention(out.like(typed), typed, k.like(typed), v.like(typed),
                                    {.causal = causal, .scale = scale});
        });
      },
      "out"_a, "q"_a, "k"_a, "v"_a, nanobind::kw_only(), "causal"_a = false, "scale"_a = nanobind::none(),
      "out = softmax(scale * q @ k') @ v. Each is [batch, heads, length, size].");
  def(
      module, "decode_attention",
      [](const AnyOutput& y, const AnyInput& q, const AnyInput& k_cache, const AnyInput& v_cache,
         const AnyInput& positions, std::optional<double> scale) {
        return visit_short_floats(q, [&](auto typed) {
          return visit_integers(positions, [&](auto last) {
            return kernels::decode_attention(y.like(typed), typed, k_cache.like(typed), v_cache.like(typed), last,
                                             scale);
          });
        });
      },
      "y"_a, "q"_a, "k_cache"_a, "v_cache"_a, "positions"_a, nanobind::kw_only(), "scale"_a = nanobind::none(),
      "Attention of one token for each sequence, over the caches' rows from 0 to its position.");
  def(
      module, "append_kv",
      [](const AnyOutput& k_cache, const AnyOutput& v_cache, const AnyInput& k, const AnyInput& v,
         const AnyInput& positions) {
        return visit_short_floats(k, [&](auto typed) {
          return visit_integers(positions, [&](auto first) {
            return kernels::append_kv(k_cache.like(typed), v_cache.like(typed), typed, v.like(typed), first);
          });
        });
      },
      "k_cache"_a, "v_cache"_a, "k"_a, "v"_a, "positions"_a,
      "Writes the new tokens' rows into the caches, from each sequence's position on.");
  def(
      module, "rope",
      [](const AnyOutput& x, TensorView<const float> frequencies, const AnyInput& positions, bool neighbours) {
        return visit_short_floats(x, [&](auto typed) {
          return visit_integers(positions, [&](auto first) {
            return kernels::rope(typed, frequencies, first,
                                 neighbours ? kernels::RopePairs::neighbours : kernels::RopePairs::halves);
          });
        });
      },
      "x"_a, "frequencies"_a, "positions"_a, nanobind::kw_only(), "neighbours"_a = false,
      "Rotates x in place. Element i pairs with i + len(frequencies), or else 2i with 2i + 1.");
}

}  // namespace tegula::detail::python
