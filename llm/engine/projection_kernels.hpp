// The fused matrix-vector kernels of a sequence that decodes alone.
//
// But for project_each, none has a loop or a check that can fail. So on a GPU each prefetches its weights while the
// previous kernel still runs, and a replay has no failure record to copy back.
#pragma once

#include <numeric>

#include "engine/kernel_parts.hpp"
#include "engine/matrix.hpp"
#include "engine/tiles.hpp"

namespace tegula::llm {

template <class T>
Tile<float, 1> whole_vector(const In<T, 1>& x, int64_t length) {
  return cast<float>(x.tiled({length}).load(0));
}

inline Scalar<float> inverse_rms(const Tile<float, 1>& x, const Scalar<float>& epsilon) {
  const auto squares = sum(x * x);
  return unless_overflowed(squares, rsqrt(squares * (1.f / static_cast<float>(x.extent(0))) + epsilon));
}

/// Some rows of a matrix: a program's own, or those at an offset that data has chosen.
struct Rows {
  int64_t count;
  Integer place;
  bool is_offset = false;

  template <class U>
  Tile<U, 2> of(const In<U, 2>& matrix, int64_t width) const {
    const auto tiles = matrix.tiled({count, width}, U{});
    return is_offset ? tiles.load_at(place, 0) : tiles.load(place, 0);
  }
};

template <class T>
Tile<float, 1> rows_times(const Rows& rows, const Tile<float, 1>& x, const In<T, 2>& matrix) {
  return sum(cast<float>(rows.of(matrix, x.extent(0))) * x, 1);
}

/// Some rows of a quantised matrix, less its bytes.
template <class T>
struct QuantizedRows {
  const Rows& rows;
  const In<uint8_t, 2>& zeros;
  const In<T, 2>& scales;
  Packing packing;
  int64_t groups, group_bytes;

  /// Zeros and scales are applied to the sum of a thread's 16 bytes, and not to each weight.
  Tile<float, 1> times_on_gpu(const In<uint8_t, 2>& bytes, const Tile<float, 1>& x, bool has_subnormals) const {
    const int64_t vectors = group_bytes / 16;
    const auto stored = reshape(rows.of(bytes, groups * group_bytes), {rows.count, groups, vectors, 16});
    // Integers are slow to convert, but subnormal numbers multiply at full speed. So the bits of n are taken as
    // n * 2^-149, and two more factors undo that.
    const float before = has_subnormals ? 0x1p90f : 1, after = has_subnormals ? 0x1p59f : 1;
    const auto dot = [&](const Tile<int, 4>& numbers, const Tile<float, 4>& inputs) {
      return sum((has_subnormals ? bitcast<float>(numbers) : cast<float>(numbers)) * inputs, 3);
    };
    const auto sums = [&] {
      if (packing == Packing::int4) {
        // The whole byte is the even number plus 16 times the odd one, which saves extracting the even one.
        const auto [even, odd] = unstack<2>(reshape(x, {1, groups, vectors, 16, 2}), 4);
        const auto both = cast<int>(stored);
        const auto evens = even * before;
        return (dot(both, evens) + dot(both & 0xF0, fma(odd, before / 16, -evens))) * after -
               per_group(zeros) * sum(even + odd, 3);
      }
      const auto inputs = reshape(x, {1, groups, vectors, 16});
      if (packing == Packing::fp8) return sum(cast<float>(bitcast<e4m3>(stored)) * inputs, 3);
      return dot(cast<int>(stored), inputs * before) * after - per_group(zeros) * sum(inputs, 3);
    };
    return sum(sums() * per_group(scales), {1, 2});
  }

  /// A CPU copies a tile to reshape it. So the bytes come in groups, and the inputs' strided halves are reshaped last.
  Tile<float, 1> times_on_cpu(const In<uint8_t, 3>& grouped, const Tile<float, 1>& x) const {
    const auto tiles = grouped.tiled({rows.count, groups, group_bytes}, 0);
    const auto stored = rows.is_offset ? tiles.load_at(rows.place, 0, 0) : tiles.load(rows.place, 0, 0);
    const auto in_groups = [&](const Tile<float, 1>& flat) {
      return reshape(flat, {1, groups, flat.extent(0) / groups});
    };
    // With 4 bits, the whole byte is the even number plus 16 times the odd one, which saves extracting the even one.
    std::vector<Tile<float, 3>> inputs{in_groups(x)};
    const auto group_sums = sum(inputs[0], 2);
    if (packing == Packing::int4) {
      const auto [even, odd] = unstack<2>(reshape(x, {groups * group_bytes, 2}), 1);
      inputs[0] = in_groups(even);
      inputs.push_back(in_groups(odd) * (1.f / 16) - inputs[0]);
    }
    // A group is summed down to one vector's lanes, which are then scaled together.
    const int64_t parts = std::gcd<int64_t>(group_bytes / 16, 8);
    std::optional<Tile<float, 3>> sums;
    for (int64_t index = 0; index < parts; ++index) {
      const auto part = [&](const auto& tile) {
        return extract(tile, {tile.extent(0), groups, group_bytes / parts}, indices(0, 0, index));
      };
      const auto add = [&](const auto& numbers, const Tile<float, 3>& input) {
        sums.emplace(sums ? fma(cast<float>(numbers), part(input), *sums) : cast<float>(numbers) * part(input));
      };
      const auto bytes = part(stored);
      packing == Packing::fp8 ? add(bitcast<e4m3>(bytes), inputs[0]) : add(cast<int>(bytes), inputs[0]);
      if (packing == Packing::int4) add(cast<int>(bytes) & 0xF0, inputs[1]);
    }
    const auto widened = cast<float>(rows.of(scales, groups));
    const auto total = sum(*sums * expand_dims(widened, 2), {1, 2});
    return packing == Packing::fp8 ? total : total - sum(cast<float>(rows.of(zeros, groups)) * widened * group_sums, 1);
  }

  template <class U>
  Tile<float, 3> per_group(const In<U, 2>& tensor) const {
    return expand_dims(cast<float>(rows.of(tensor, groups)), 2);
  }
};

/// `grouped` is the same memory as `bytes`.
template <class T>
Tile<float, 1> rows_times(const Rows& rows, const Tile<float, 1>& x, const In<uint8_t, 2>& bytes,
                          const In<uint8_t, 3>& grouped, const In<uint8_t, 2>& zeros, const In<T, 2>& scales,
                          const Const<Packing>& packing, const Const<int64_t>& group, const Const<Hardware>& hardware) {
  const QuantizedRows<T> matrix{
      rows, zeros, scales, packing, x.extent(0) / group.value(), group.value() / (packing == Packing::int4 ? 2 : 1)};
  return hardware == Hardware::cpu ? matrix.times_on_cpu(grouped, x)
                                   : matrix.times_on_gpu(bytes, x, hardware == Hardware::cuda);
}

/// `Weights` are the parameters that one matrix takes. A norm's scale comes last, so that the two sums need not wait
/// for each other.
template <class T, class... Weights>
struct Projections {
  /// y = matrix @ rms_norm(x) + bias.
  template <class Y>
  static void norm_project(Out<Y, 1> y, Weights... matrix, In<T, 1> gain, In<T, 1> bias, In<float, 1> x,
                           Scalar<float> epsilon, Const<int64_t> width, Const<bool> has_bias) {
    const auto input = whole_vector(x, width);
    const auto products = rows_times({y.tile_extent(0), y.index(0)}, input * whole_vector(gain, width), matrix...);
    const auto result = products * inverse_rms(input, epsilon);
    y.store(cast<Y>(has_bias ? result + cast<float>(bias.load_like(y)) : result));
  }

  /// silu(gate @ rms_norm(x)) * (up @ rms_norm(x)).
  static Tile<T, 1> swiglu(const Rows& rows, const Weights&... gate, const Weights&... up, const In<T, 1>& gain,
                           const In<float, 1>& x, const Scalar<float>& epsilon, int64_t width) {
    const auto input = whole_vector(x, width);
    const auto weighted = input * whole_vector(gain, width);
    const auto gates = rows_times(rows, weighted, gate...);
    const auto ups = rows_times(rows, weighted, up...);
    const auto scale = inverse_rms(input, epsilon);
    return cast<T>(silu(gates * scale) * ups * scale);
  }

  static void norm_swiglu(Out<T, 1> y, Weights... gate, Weights... up, In<T, 1> gain, In<float, 1> x,
                          Scalar<float> epsilon, Const<int64_t> width) {
    y.store(swiglu({y.tile_extent(0), y.index(0)}, gate..., up..., gain, x, epsilon, width));
  }

  /// residual += matrix @ x.
  static void project_add(Out<float, 1> residual, Weights... matrix, In<T, 1> x, Const<int64_t> width) {
    const auto before = residual.load();
    residual.store(before +
                   rows_times({residual.tile_extent(0), residual.index(0)}, whole_vector(x, width), matrix...));
  }

  /// y = x @ matrix', for the few tokens of a CPU's batch. A program's rows stay in the cache while it takes each
  /// token.
  template <class Y>
  static void project_each(Out<Y, 2> y, Weights... matrix, In<T, 2> x, Const<int64_t> width, Const<bool> adds) {
    const auto pieces = y.tiled({1, y.tile_extent(1)});
    for (auto token : range(pieces.tiles(0))) {
      const auto input = ravel(cast<float>(x.tiled({1, width}).load(token, 0)));
      const auto products = expand_dims(rows_times({y.tile_extent(1), y.index(1)}, input, matrix...), 0);
      pieces.store(cast<Y>(adds ? cast<float>(pieces.load(token, 0)) + products : products), token, 0);
    }
  }

  /// `y` has a row for each chosen expert. The matrices have all the experts' rows, end to end.
  static void expert_swiglu(Out<T, 2> y, Weights... gate, Weights... up, In<T, 1> gain, In<float, 1> x,
                            In<int, 1> chosen, Scalar<float> epsilon, Const<int64_t> width) {
    const Rows rows{y.tile_extent(1), Integer(chosen.gather(y.index(0))) * y.extent(1) + y.offset(1), true};
    y.store(expand_dims(swiglu(rows, gate..., up..., gain, x, epsilon, width), 0));
  }

  /// residual += each chosen expert's share of its down projection of its row of x.
  static void experts_add(Out<float, 1> residual, Weights... down, In<T, 2> x, In<int, 1> chosen, In<float, 1> shares,
                          Const<int64_t> width, Const<int64_t> choices) {
    auto total = residual.load();
    if constexpr (sizeof...(Weights) == 1) {
      // Dense rows are added up first, so that threads exchange their sums only once.
      auto products = zeros<float>({residual.tile_extent(0), width});
      for (int64_t i = 0; i < choices; ++i) {
        const Rows rows{residual.tile_extent(0), Integer(chosen.gather(i)) * residual.extent(0) + residual.offset(0),
                        true};
        products +=
            cast<float>(rows.of(down..., width)) * (cast<float>(x.tiled({1, width}).load(i, 0)) * shares.gather(i));
      }
      return residual.store(total + sum(products, 1));
    }
    for (int64_t i = 0; i < choices; ++i) {
      const Rows rows{residual.tile_extent(0), Integer(chosen.gather(i)) * residual.extent(0) + residual.offset(0),
                      true};
      total += rows_times(rows, ravel(cast<float>(x.tiled({1, width}).load(i, 0))), down...) * shares.gather(i);
    }
    residual.store(total);
  }
};

template <class T>
struct DenseForm : Projections<T, In<T, 2>> {
  static auto arguments(const Matrix<T>& matrix) { return std::tuple(*matrix.dense); }
};

template <class T>
struct QuantizedForm : Projections<T, In<uint8_t, 2>, In<uint8_t, 3>, In<uint8_t, 2>, In<T, 2>, Const<Packing>,
                                   Const<int64_t>, Const<Hardware>> {
  static auto arguments(const Matrix<T>& matrix) {
    const Quantized<T>& parts = *matrix.quantized;
    const int64_t groups = parts.scales.extent(1);
    return std::tuple(parts.bytes.view(), parts.bytes.reshape({matrix.rows(), groups, parts.bytes.extent(1) / groups}),
                      parts.zeros.view(), parts.scales.view(), parts.packing, parts.group(),
                      hardware_of(parts.bytes.device()));
  }
};

/// No model in f32 is quantised.
template <class T>
using PackedForm = std::conditional_t<sizeof(T) == 2, QuantizedForm<T>, DenseForm<T>>;

/// Launches one of those programs on its output, the parameters of its matrices, and the rest.
template <auto Program, class Y, class Matrices, class... Rest>
Launch launch_projection(const char* name, const Partition<Y>& y, const ProjectionTile& tile, const Matrices& matrices,
                         const Rest&... rest) {
  const auto& made = kernel<Program>(name);
  return std::apply([&](const auto&... parts) { return made(y, parts..., rest...); }, matrices).with(tile.options);
}

template <class T>
ProjectionTile tile_for(const Matrix<T>& matrix, int matrices = 1) {
  return matrix.dense ? projection_tile(matrix.dense->device(), matrix.dense->shape(), sizeof(T), matrices)
                      : quantized_tile(matrix.quantized->bytes.device(), matrix.quantized->bytes.shape(), matrices);
}

}  // namespace tegula::llm
