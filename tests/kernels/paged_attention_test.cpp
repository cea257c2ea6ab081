// Attention over a paged cache, against a reference in f64.
#include <algorithm>
#include <random>
#include <tegula/kernels/paged_attention.hpp>

#include "kernels/attention_reference.hpp"

namespace tests {
namespace {

LIBRARY_SUITE(Paged);

/// Sequences in shuffled pages. Rows of the cache that nothing was appended to hold NaN, and unused entries of the page
/// table -1.
template <class T, class Cache, i64 shared_heads = 2>
struct PagedProblem {
  PagedProblem(tg::Device on, const Numbers& all_lengths, i64 page, i64 head_size)
      : device(on),
        lengths(all_lengths),
        page_size(page),
        size(head_size),
        width(static_cast<i64>(*std::ranges::max_element(lengths)) / page + 1),
        pages(counting(std::ssize(lengths) * width)),
        k_cache(device, {std::ssize(pages), shared_heads, page_size, size}),
        v_cache(device, k_cache.view().shape()) {
    std::ranges::shuffle(pages, std::mt19937(1));
    for (i64 i = 0; i < std::ssize(pages) * page_size; ++i) {
      const auto length = static_cast<i64>(lengths[i / page_size / width]), token = i % (width * page_size);
      if (token < length)
        slots.push_back(pages[i / page_size] * static_cast<double>(page_size) + static_cast<double>(token % page_size));
      if (token % page_size == 0 && token >= length) pages[i / page_size] = -1;
    }
    slots.push_back(-1);
  }

  void append(void (*run)(const tg::Operation<>&), kernels::CacheScales scales = {}, double spread = 1) {
    const auto k = random_array<T>(device, {std::ssize(slots), shared_heads, size}, 1, -2 * spread, 2 * spread);
    const auto v = random_array<T>(device, k.view().shape(), 2);
    run(kernels::append_paged_kv(k_cache.view(), v_cache.view(), k.view(), v.view(),
                                 Array<i64>(device, {std::ssize(slots)}, slots).view(), scales));
    const auto expect_stored = [&](const Array<Cache>& cache, const Numbers& given, float scale) {
      Numbers expected(cache.view().size(), not_a_number);
      for (i64 i = 0; i < (std::ssize(slots) - 1) * shared_heads * size; ++i) {
        const auto slot = static_cast<i64>(slots[i / size / shared_heads]);
        expected[((slot / page_size * shared_heads + i / size % shared_heads) * page_size + slot % page_size) * size +
                 i % size] = static_cast<Cache>(static_cast<float>(given[i]) / scale);
      }
      EXPECT_TRUE(agree(cache.values(), expected));
    };
    expect_stored(k_cache, k.values(), scales.keys);
    expect_stored(v_cache, v.values(), scales.values);
  }

  tg::Operation<> attend(const Array<T>& out, const Array<T>& q, const kernels::PagedAttentionOptions& options) const {
    return kernels::paged_attention(out.view(), q.view(), k_cache.view(), v_cache.view(),
                                    Array<int>(device, {std::ssize(lengths), width}, pages).view(),
                                    Array<int>(device, {std::ssize(lengths)}, lengths).view(), options);
  }

  void expect_attention(void (*run)(const tg::Operation<>&), i64 heads, const Numbers& starts,
                        kernels::PagedAttentionOptions options, const Numbers& sinks = {}, double spread = 2) const {
    const Numbers firsts = starts.empty() ? counting(std::ssize(lengths) + 1) : starts;
    const auto q = random_array<T>(device, {static_cast<i64>(firsts.back()), heads, size}, 3, -spread, spread);
    const Array<T> out(device, q.view().shape());
    if (!starts.empty()) options.query_starts = Array<int>(device, {std::ssize(starts)}, starts).view();
    if (!sinks.empty()) options.sinks = Array<float>(device, {heads}, sinks).view();
    run(attend(out, q, options));
    AttentionReference exact{
        q.values(),
        k_cache.values(),
        v_cache.values(),
        heads,
        shared_heads,
        size,
        size,
        {.causal = true, .scale = options.scale, .window = options.window, .soft_cap = options.soft_cap},
        sinks};
    for (double& number : exact.k) number *= options.cache_scales.keys;
    for (double& number : exact.v) number *= options.cache_scales.values;
    for (i64 s = 0; s < std::ssize(lengths); ++s) {
      exact.add_sequence(
          static_cast<i64>(firsts[s + 1] - firsts[s]), static_cast<i64>(lengths[s]),
          [&](i64 head, i64 row) { return (static_cast<i64>(firsts[s]) + row) * heads + head; },
          [&](i64 head, i64 row) {
            return (static_cast<i64>(pages[s * width + row / page_size]) * shared_heads + head) * page_size +
                   row % page_size;
          });
    }
    EXPECT_TRUE(agree_in_scale(out.values(), exact.out, 0x1p-7));
  }

  tg::Device device;
  Numbers lengths;
  i64 page_size, size, width;
  Numbers pages, slots;
  Array<Cache> k_cache, v_cache;
};

TEST_P(Paged, DecodingSplitsTheKeysAndTakesEmptySequencesAndHugeScores) {
  PagedProblem<tg::bf16, tg::bf16> problem(device(), {150, 0, 1, 64}, 16, 64);
  problem.append([](const tg::Operation<>& operation) { operation.sync(); }, {}, 100);
  problem.expect_attention(run, 6, {}, {}, {}, 0.02);
  if (GetParam() != "nvrtc") problem.expect_attention(run, 6, {}, {}, {}, 3e38);
}

TEST_P(Paged, FourSharedHeadsDecodeAPageAtATime) {
  PagedProblem<tg::bf16, tg::e4m3, 4> problem(device(), {150, 0, 33}, 32, 64);
  const kernels::CacheScales scales{0.01f, 0.003f};
  problem.append([](const tg::Operation<>& operation) { operation.sync(); }, scales);
  problem.expect_attention(run, 12, {}, {.window = 100, .cache_scales = scales});
  // The matmuls are in f16, whose range these queries are outside.
  for (const float spread : GetParam() != "nvrtc" ? std::vector{1e-20f, 1e20f} : std::vector<float>())
    problem.expect_attention(run, 12, {}, {.scale = 1 / spread, .window = 100, .cache_scales = scales}, {}, spread);
}

TEST_P(Paged, DecodingAPageAtATimeNamesABadPageOrLength) {
  if (GetParam() == "nvrtc") GTEST_SKIP() << "nothing runs";
  PagedProblem<tg::bf16, tg::bf16, 4> problem(device(), {3, 40}, 16, 16);
  problem.append(run);
  const auto q = random_array<tg::bf16>(device(), {2, 4, 16}, 1), out = random_array<tg::bf16>(device(), {2, 4, 16}, 1);
  for (const double page : {-1, 6}) {
    problem.pages[3] = page;
    EXPECT_ERROR(problem.attend(out, q, {}).sync(), "the page table names a page that is negative, or past");
  }
  problem.attend(out, q, {.window = 24}).sync();
  for (const double length : {-1, 49}) {
    problem.lengths[1] = length;
    EXPECT_ERROR(problem.attend(out, q, {.window = 1}).sync(), "a length is negative, or more than");
  }
}

TEST_P(Paged, PrefillAndDecodingShareABatchOverAnFp8CacheWithWindowsCapsAndSinks) {
  PagedProblem<tg::bf16, tg::e4m3> problem(device(), {200, 90, 5, 7, 33}, 24, 32);
  const kernels::CacheScales scales{0.01f, 0.003f};
  problem.append(run, scales);
  problem.expect_attention(run, 2, {0, 135, 136, 136, 143, 144}, {.window = 40, .soft_cap = 4, .cache_scales = scales},
                           {1, -infinity});
}

TEST(PagedArguments, ABadPageLengthOrSlotIsNamed) {
  const tg::Device device = tg::Device::check();
  const auto sync = [](const tg::Operation<>& operation) { operation.sync(); };
  PagedProblem<tg::bf16, tg::e4m3> problem(device, {40, 3}, 16, 8);
  EXPECT_ERROR(problem.append(sync, {}, 1000), "append_paged_kv: a key or value is too large for the cache's type");
  EXPECT_ERROR(problem.append(sync, {0, 1}), "a cache's scale is 0");
  problem.append(sync);
  const auto q = random_array<tg::bf16>(device, {2, 2, 8}, 1), out = random_array<tg::bf16>(device, {2, 2, 8}, 1);
  problem.attend(out, q, {.window = 24}).sync();
  const Numbers expected = out.values();
  for (const double page : {-1, 6}) {
    problem.pages[0] = page;
    EXPECT_ERROR(problem.attend(out, q, {}).sync(),
                 "paged_attention: the page table names a page that is negative, or past");
  }
  // No query's window reaches that page.
  problem.attend(out, q, {.window = 24}).sync();
  EXPECT_EQ(out.values(), expected);
  const Array<int> starts(device, {3}, {0, 0, 2});
  problem.lengths[1] = 1;
  EXPECT_ERROR(problem.attend(out, q, {.query_starts = starts.view()}).sync(), "more queries than keys");
  problem.lengths[0] = 49;
  EXPECT_ERROR(problem.attend(out, q, {.window = 24}).sync(), "paged_attention: a length is negative, or more than");
  for (const double slot : {-2, 96}) {
    problem.slots[0] = slot;
    EXPECT_ERROR(problem.append(sync), "append_paged_kv: a slot is below -1, or past the cache's last");
  }
}

}  // namespace
}  // namespace tests
