// Attention, and the steps of decoding around it.
#include <tegula/kernels/attention_backward.hpp>
#include <tegula/kernels/decode_attention.hpp>
#include <tegula/kernels/kv_cache.hpp>
#include <tegula/kernels/paged_attention.hpp>
#include <tegula/kernels/rope.hpp>

#include "definitions.hpp"

namespace tegula::detail::python {

namespace {

using Starts = std::optional<TensorView<const std::int32_t>>;
using Sinks = std::optional<TensorView<const float>>;
using OptionalFloats = std::optional<TensorView<float>>;

void define_flash_attention(nanobind::module_& module) {
  const auto none = nanobind::none();
  def(
      module, "attention",
      [](const AnyOutput& out, const AnyInput& q, const AnyInput& k, const AnyInput& v, bool causal,
         std::optional<float> scale, std::int64_t window, float soft_cap, Sinks sinks, Starts query_starts,
         Starts key_starts, OptionalFloats lse) {
        const kernels::AttentionOptions options{.causal = causal,
                                                .scale = scale,
                                                .window = window,
                                                .soft_cap = soft_cap,
                                                .sinks = sinks,
                                                .query_starts = query_starts,
                                                .key_starts = key_starts,
                                                .log_sum_exp = lse};
        return visit_short_floats(q, [&](auto typed) {
          return kernels::attention(out.like(typed), typed, k.like(typed), v.like(typed), options);
        });
      },
      "out"_a, "q"_a, "k"_a, "v"_a, nanobind::kw_only(), "causal"_a = false, "scale"_a = none, "window"_a = 0,
      "soft_cap"_a = 0.0f, "sinks"_a = none, "query_starts"_a = none, "key_starts"_a = none, "log_sum_exp"_a = none,
      "out = softmax(scale * q @ k') @ v. Each is [batch, heads, length, size], or with query_starts, [tokens, heads, "
      "size].");
  def(
      module, "attention_backward",
      [](const AnyOutput& dq, const AnyOutput& dk, const AnyOutput& dv, const AnyInput& dout, const AnyInput& out,
         TensorView<const float> lse, const AnyInput& q, const AnyInput& k, const AnyInput& v, bool causal,
         std::optional<float> scale, std::int64_t window, float soft_cap, Sinks sinks, Starts query_starts,
         Starts key_starts, bool atomic_dq, OptionalFloats dsinks) {
        const kernels::AttentionOptions options{.causal = causal,
                                                .scale = scale,
                                                .window = window,
                                                .soft_cap = soft_cap,
                                                .sinks = sinks,
                                                .query_starts = query_starts,
                                                .key_starts = key_starts,
                                                .atomic_dq = atomic_dq,
                                                .sinks_gradient = dsinks};
        return visit_short_floats(q, [&](auto typed) {
          return kernels::attention_backward(dq.like(typed), dk.like(typed), dv.like(typed), dout.like(typed),
                                             out.like(typed), lse, typed, k.like(typed), v.like(typed), options);
        });
      },
      "dq"_a, "dk"_a, "dv"_a, "dout"_a, "out"_a, "log_sum_exp"_a, "q"_a, "k"_a, "v"_a, nanobind::kw_only(),
      "causal"_a = false, "scale"_a = none, "window"_a = 0, "soft_cap"_a = 0.0f, "sinks"_a = none,
      "query_starts"_a = none, "key_starts"_a = none, "atomic_dq"_a = false, "sinks_gradient"_a = none,
      "The gradients of attention's q, k and v. The options must be those of the forward pass.");
}

/// A cache has the type of the tokens, or is e4m3.
template <class Cache, class Function>
Operation<> visit_tokens_and_cache(const AnyInput& tokens, const Cache& cache, const Function& function) {
  return visit_short_floats(tokens, [&]<class T>(TensorView<const T> typed) {
    return cache.template visit<T, e4m3>([&](auto pages) { return function(typed, pages); });
  });
}

void define_paged_attention(nanobind::module_& module) {
  using Table = TensorView<const std::int32_t>;
  const auto none = nanobind::none();
  def(
      module, "paged_attention",
      [](const AnyOutput& out, const AnyInput& q, const AnyInput& k_cache, const AnyInput& v_cache, Table page_table,
         Table lengths, Starts query_starts, std::optional<float> scale, std::int64_t window, float soft_cap,
         Sinks sinks, float key_scale, float value_scale) {
        return visit_tokens_and_cache(q, k_cache, [&](auto typed, auto keys) {
          return kernels::paged_attention(out.like(typed), typed, keys, v_cache.like(keys), page_table, lengths,
                                          {query_starts, scale, window, soft_cap, sinks, {key_scale, value_scale}});
        });
      },
      "out"_a, "q"_a, "k_cache"_a, "v_cache"_a, "page_table"_a, "lengths"_a, nanobind::kw_only(),
      "query_starts"_a = none, "scale"_a = none, "window"_a = 0, "soft_cap"_a = 0.0f, "sinks"_a = none,
      "key_scale"_a = 1.0f, "value_scale"_a = 1.0f,
      "Causal attention of [tokens, heads, size] over caches of [pages, KV heads, page size, size].");
  def(
      module, "append_paged_kv",
      [](const AnyOutput& k_cache, const AnyOutput& v_cache, const AnyInput& k, const AnyInput& v,
         TensorView<const std::int64_t> slots, float key_scale, float value_scale) {
        return visit_tokens_and_cache(k, k_cache, [&](auto typed, auto keys) {
          return kernels::append_paged_kv(keys, v_cache.like(keys), typed, v.like(typed), slots,
                                          {key_scale, value_scale});
        });
      },
      "k_cache"_a, "v_cache"_a, "k"_a, "v"_a, "slots"_a, nanobind::kw_only(), "key_scale"_a = 1.0f,
      "value_scale"_a = 1.0f,
      "Writes each token to its slot, which is page * page size + row. A slot of -1 is skipped.");
}

}  // namespace

void define_attention(nanobind::module_& module) {
  define_flash_attention(module);
  define_paged_attention(module);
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
  const auto rotation = [](bool is_backward) {
    return [=](const AnyOutput& x, TensorView<const float> frequencies, const AnyInput& positions, bool neighbours,
               const std::optional<AnyInput>& source) {
      return visit_short_floats(x, [&](auto typed) {
        return visit_integers(positions, [&](auto first) {
          const auto pairs = neighbours ? kernels::RopePairs::neighbours : kernels::RopePairs::halves;
          const auto from = source ? std::optional(source->like(typed)) : std::nullopt;
          return is_backward ? kernels::rope_backward(typed, frequencies, first, pairs, from)
                             : kernels::rope(typed, frequencies, first, pairs, from);
        });
      });
    };
  };
  def(module, "rope", rotation(false), "x"_a, "frequencies"_a, "positions"_a, nanobind::kw_only(),
      "neighbours"_a = false, "source"_a = nanobind::none(),
      "Rotates x in place, or the source into x. Element i pairs with i + len(frequencies), or else 2i with 2i + 1.");
  def(module, "rope_backward", rotation(true), "dx"_a, "frequencies"_a, "positions"_a, nanobind::kw_only(),
      "neighbours"_a = false, "source"_a = nanobind::none(),
      "Turns the gradient of rope's result into that of its x, in place or from the source.");
}

}  // namespace tegula::detail::python
