// One computation written in several ways, which should all take the same time.
#pragma once

#include "bench/general/problem.hpp"

namespace bench::general::spellings {

using tg::bf16;

/// How a matmul differs from the usual one.
enum class Way : std::uint8_t { usual, load_at, gather, plus_equals, transposed_tile, mma_under_when, all_under_when };

/// `steps` is at least the number of tiles along K, which the compiler cannot know.
inline void matmul(tg::Out<bf16, 2> c, tg::In<bf16, 2> a, tg::In<bf16, 2> b, tg::Scalar<i64> steps,
                   tg::Const<Way> way) {
  const i64 rows = c.tile_extent(0), columns = c.tile_extent(1), depth = 64;
  const auto a_tiles = a.tiled({rows, depth});
  auto sum = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(a_tiles.tiles(1))) {
    const auto read_a = [&] {
      if (way == Way::load_at) return a_tiles.load_at(c.offset(0), k * depth);
      if (way != Way::gather) return a_tiles.load(c.index(0), k);
      const auto i = c.offset(0) + tg::iota({rows, 1}, 0), j = k * depth + tg::iota({1, depth}, 1);
      return a.gather(tg::indices(i, j), (i < a.extent(0)) & (j < a.extent(1)));
    };
    const auto read_b = [&] {
      if (way == Way::transposed_tile) return tg::transpose(b.tiled({columns, depth}).load(c.index(1), k));
      return b.tiled({depth, columns}).load(k, c.index(1));
    };
    if (way == Way::all_under_when) {
      tg::when(k < steps, [&] { sum = tg::mma(read_a(), read_b(), sum); });
      continue;
    }
    const auto left = read_a(), right = read_b();
    if (way == Way::mma_under_when) {
      tg::when(k < steps, [&] { sum = tg::mma(left, right, sum); });
    } else if (way == Way::plus_equals) {
      sum += tg::mma(left, right);
    } else {
      sum = tg::mma(left, right, sum);
    }
  }
  c.store(tg::cast<bf16>(sum));
}

/// B is stored N x K. Only `transposed_tile` takes it so, and the others take a permuted view.
inline void define_matmul(Problem& problem, const std::vector<std::pair<std::string, Way>>& ways) {
  static const tg::Kernel kernel{"spelled_matmul", &matmul};
  const i64 m = problem.pick(4096, 256, 150), n = problem.pick(4096, 256, 136), k = problem.pick(4096, 192, 136);
  const auto a = problem.normal<bf16>("a", {m, k}), b = problem.normal<bf16>("b", {n, k});
  auto c = problem.output<bf16>("c", {m, n}, half_error);
  problem.count_flops(2 * m * n * k);
  for (const auto& [name, way] : ways)
    problem.add(name,
                kernel(c.partition({128, 256}), a, way == Way::transposed_tile ? b.view() : b.permute({1, 0}), k, way));
}

/// T is float or tf32.
template <class T>
void tf32_matmul(tg::Out<float, 2> c, tg::In<T, 2> a, tg::In<T, 2> b, tg::Const<bool> by_bits) {
  const auto read = [&](const tg::In<T, 2>& x, int axis, const tg::Scalar<i64>& k) {
    const auto tile = x.tiled({c.tile_extent(axis), 32}).load(c.index(axis), k);
    if constexpr (std::is_same_v<T, tg::tf32>) {
      return tile;
    } else {
      return by_bits ? tg::bitcast<tg::tf32>(tile) : tg::cast<tg::tf32>(tile);
    }
  };
  auto sum = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(a.tiled({1, 32}).tiles(1))) sum = tg::mma(read(a, 0, k), tg::transpose(read(b, 1, k)), sum);
  c.store(sum);
}

inline void define_tf32_matmul(Problem& problem) {
  static const tg::Kernel of_floats{"spelled_tf32_matmul", &tf32_matmul<float>};
  static const tg::Kernel of_views{"spelled_tf32_matmul", &tf32_matmul<tg::tf32>};
  const i64 m = problem.pick(4096, 256, 150), n = problem.pick(4096, 256, 136), k = problem.pick(4096, 96, 72);
  const auto a = problem.normal<float>("a", {m, k}), b = problem.normal<float>("b", {n, k});
  auto c = problem.output<float>("c", {m, n}, tf32_error);
  problem.count_flops(2 * m * n * k);
  problem.add("view", of_views(c.partition({128, 256}), a.reinterpret<tg::tf32>(), b.reinterpret<tg::tf32>(), false));
  problem.add("cast", of_floats(c.partition({128, 256}), a, b, false));
  problem.add("bitcast", of_floats(c.partition({128, 256}), a, b, true));
}

inline void matmul_of_batch(tg::Out<bf16, 3> c, tg::In<bf16, 3> a, tg::In<bf16, 3> b) {
  const auto a_tiles = a.tiled({c.tile_extent(0), c.tile_extent(1), 64});
  const auto b_tiles = b.tiled({c.tile_extent(0), 64, c.tile_extent(2)});
  auto sum = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(a_tiles.tiles(2)))
    sum = tg::mma(a_tiles.load(c.index(0), c.index(1), k), b_tiles.load(c.index(0), k, c.index(2)), sum);
  c.store(tg::cast<bf16>(sum));
}

inline void matmul_in_loop(tg::Out<bf16, 3> c, tg::In<bf16, 3> a, tg::In<bf16, 3> b) {
  const i64 rows = c.tile_extent(1), columns = c.tile_extent(2);
  const auto a_tiles = a.tiled({1, rows, 64});
  const auto b_tiles = b.tiled({1, 64, columns});
  const auto matrices = c.tiled({1, rows, columns});
  for (auto i : tg::range(matrices.tiles(0))) {
    auto sum = tg::zeros<float>({rows, columns});
    for (auto k : tg::range(a_tiles.tiles(2))) {
      sum = tg::mma(tg::squeeze(a_tiles.load(c.offset(0) + i, c.index(1), k), 0),
                    tg::squeeze(b_tiles.load(c.offset(0) + i, k, c.index(2)), 0), sum);
    }
    matrices.store(tg::cast<bf16>(sum), i, 0, 0);
  }
}

inline void define_batch(Problem& problem) {
  static const tg::Kernel batch{"matmul_of_batch", &matmul_of_batch};
  static const tg::Kernel loop{"matmul_in_loop", &matmul_in_loop};
  const i64 count = problem.pick(32, 2, 3), m = problem.pick(1024, 128, 150), n = problem.pick(1024, 128, 72);
  const i64 k = problem.pick(1024, 192, 136);
  const auto a = problem.normal<bf16>("a", {count, m, k}), b = problem.normal<bf16>("b", {count, k, n});
  auto c = problem.output<bf16>("c", {count, m, n}, half_error);
  problem.count_flops(2 * c.size() * k);
  problem.add("loop", loop(c.partition({2, 128, 128}), a, b));
  problem.add("batch", batch(c.partition({2, 128, 128}), a, b));
}

inline void add(tg::Out<bf16, 2> z, tg::In<bf16, 2> x, tg::In<bf16, 2> y, tg::Const<Way> way) {
  const auto read = [&](const tg::In<bf16, 2>& from) {
    if (way == Way::usual) return from.tiled(z.tile_shape()).load(z.index(0), z.index(1));
    if (way == Way::load_at) return from.tiled(z.tile_shape()).load_at(z.offset(0), z.offset(1));
    const auto i = z.offset(0) + tg::iota(z.tile_shape(), 0), j = z.offset(1) + tg::iota(z.tile_shape(), 1);
    return from.gather(tg::indices(i, j), z.valid());
  };
  z.store(read(x) + read(y));
}

inline void define_add(Problem& problem) {
  static const tg::Kernel kernel{"spelled_add", &add};
  const tg::Shape shape{problem.pick(8192, 8, 7), problem.pick(4096, 1024, 600)};
  const auto x = problem.normal<bf16>("x", shape), y = problem.normal<bf16>("y", shape);
  auto z = problem.output<bf16>("z", shape, exact);
  problem.add("load", kernel(z.partition({4, 512}), x, y, Way::usual));
  problem.add("load_at", kernel(z.partition({4, 512}), x, y, Way::load_at));
  problem.add("gather", kernel(z.partition({4, 512}), x, y, Way::gather));
}

}  // namespace bench::general::spellings
