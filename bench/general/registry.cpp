// Every case of the suites `general` and `spellings`.
#include "bench/general/attention.hpp"
#include "bench/general/indexing.hpp"
#include "bench/general/matmuls.hpp"
#include "bench/general/rows.hpp"
#include "bench/general/science.hpp"
#include "bench/general/spellings.hpp"

namespace bench::general {

const std::vector<Case>& general_cases() {
  static const std::vector<Case> cases{
      {"matmul f64", "matmul",
       [](Problem& p) {
         define_matmul<double>(p, f64_error, {{64, 64, 16}, {128, 64, 16}, {128, 128, 16}});
       }},
      {"matmul f32", "matmul",
       [](Problem& p) {
         define_matmul<float>(p, f32_error, {{64, 64, 32}, {128, 64, 16}, {128, 128, 16}});
       }},
      {"expert matmul", "expert_matmul", define_expert_matmul},
      {"tf32 matmul, B NxK", "tf32_matmul_nk", [](Problem& p) { define_tf32_matmul(p, true); }},
      {"tf32 matmul, B KxN", "tf32_matmul_kn", [](Problem& p) { define_tf32_matmul(p, false); }},
      {"scatter add", "scatter_add", define_scatter_add},
      {"bitonic sort", "bitonic_sort", define_bitonic_sort},
      {"int4 matmul, M 16", "int4_matmul",
       [](Problem& p) {
         define_int4_matmul(p, p.pick(16, 16, 13), 14336, {{16, 32, 128}, {16, 64, 128}, {16, 128, 128}});
       }},
      {"int4 matmul, M 2048", "int4_matmul",
       [](Problem& p) {
         define_int4_matmul(p, p.pick(2048, 256, 150), 4096, {{128, 128, 64}, {128, 256, 64}, {256, 128, 64}});
       }},
      {"attention backward, dK dV", "attention_dk_dv", [](Problem& p) { define_attention_backward(p, false); }},
      {"attention backward, dQ", "attention_dq", [](Problem& p) { define_attention_backward(p, true); }},
      {"convolution 3x3", "convolution", define_convolution},
      {"paged decode, pages of 16", "paged_decode",
       [](Problem& p) {
         define_paged_decode(p, 16, {{16}, {64}, {128}});
       }},
      {"paged decode, pages of 128", "paged_decode",
       [](Problem& p) {
         define_paged_decode(p, 128, {{64}, {128}});
       }},
      {"linear + GELU", "linear_gelu", define_linear_gelu},
      {"gated matmul", "gated_matmul", define_gated_matmul},
      {"int8 matmul", "int8_matmul", define_int8_matmul},
      {"fp8 matmul, block scales", "fp8_matmul", define_fp8_matmul},
      {"split-K matmul", "split_k_matmul", define_split_k_matmul},
      {"window attention, ALiBi", "window_attention", define_window_attention},
      {"linear attention", "linear_attention", define_linear_attention},
      {"RMSNorm backward", "rms_norm_backward", define_rms_norm_backward},
      {"add + LayerNorm", "add_layer_norm", define_add_layer_norm},
      {"cross-entropy", "cross_entropy", define_cross_entropy},
      {"RoPE", "rope", define_rope},
      {"cumsum", "cumsum", define_cumsum},
      {"dropout", "dropout", define_dropout},
      {"top-k", "top_k", define_top_k},
      {"stencil", "stencil", define_stencil},
      {"CSR SpMM", "csr_matmul", define_csr_matmul},
      {"n-body", "n_body", define_n_body},
      {"L1 distances", "l1_distances", define_l1_distances},
      {"built-in sort", "row_sort", define_row_sort},
      {"built-in top-k", "row_top_k", define_row_top_k},
      {"built-in gather in a tile", "tile_gather", define_tile_gather},
      {"built-in histogram", "histogram", define_histogram},
      {"segment sum", "segment_sum", define_segment_sum},
      {"segment bias, ragged pieces", "segment_bias", define_segment_bias},
      {"indexed writes", "indexed_writes", define_indexed_writes}};
  return cases;
}

const std::vector<Case>& spelling_cases() {
  using enum spellings::Way;
  const auto matmuls = [](const std::vector<std::pair<std::string, spellings::Way>>& ways) {
    return [ways](Problem& problem) { spellings::define_matmul(problem, ways); };
  };
  static const std::vector<Case> cases{
      {"matmul: load, load_at, gather", "", matmuls({{"load", usual}, {"load_at", load_at}, {"gather", gather}})},
      {"add: load, load_at, gather", "", spellings::define_add},
      {"third argument, +=", "", matmuls({{"third argument", usual}, {"+=", plus_equals}})},
      {"tf32: view, cast", "", spellings::define_tf32_matmul},
      {"permuted view, transposed tile", "", matmuls({{"permuted view", usual}, {"transposed tile", transposed_tile}})},
      {"mma under when", "", matmuls({{"no when", usual}, {"mma", mma_under_when}, {"loads and mma", all_under_when}})},
      {"loop, batch", "", spellings::define_batch}};
  return cases;
}

}  // namespace bench::general
