// The matmul for one `Element` and `Accumulator`, compiled once and called by every kernel. It packs a block of B into
// panels that stay in L2, then takes A a few rows at a time, with their accumulators in registers.
#pragma once

constexpr int width = vector_bytes / sizeof(Accumulator);
/// A step along the depth is one element, or a pair of bf16 for the dot product instruction.
constexpr int step_elements = sizeof(Accumulator) / sizeof(Element);
using Step = Choice<step_elements == 2, u32, Element>::type;
using Steps = Vector<Step, width>;
using Accumulators = Vector<Accumulator, width>;

// The accumulators, one row of a panel and one element of A must fit in 16 or 32 registers.
constexpr int block_rows = 6;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int panel_vectors = 4;
#else
constexpr int panel_vectors = 2;
#endif
constexpr int panel_columns = panel_vectors * width;
constexpr int line_bytes = 64;

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }

template <class X>
INLINE Accumulators accumulate(Accumulators accumulators, X a, X b) {
  if constexpr (__is_same(X, Accumulators)) accumulators += a * b;
#ifdef __AVX512BF16__
  if constexpr (!__is_same(X, Accumulators)) asm("vdpbf16ps %2, %1, %0" : "+v"(accumulators) : "v"(a), "v"(b));
#endif
  return accumulators;
}

/// The step that starts at `address`, with `left` elements to the end of the depth.
template <int N>
INLINE Vector<Step, N> load_step(const Element* address, i64 stride, i64 left) {
  if constexpr (step_elements == 2) {
    return left > 1 ? load<Step, N>(address) | load<Step, N>(address + stride) << 16 : load<Step, N>(address);
  } else {
    return load<Step, N>(address);
  }
}

/// Part of B, as panels of [steps, panel_columns]. Its last vector is filled out with zeros.
struct Panels {
  Step* data;
  i64 columns, depth, steps;

  Step* at(i64 step, i64 column) const {
    return data + (u64(column) / panel_columns * steps + step) * panel_columns + u64(column) % panel_columns;
  }
};

static void pack(Panels to, const Element* b, i64 depth_stride, i64 column_stride) {
  const i64 vector_columns = to.columns / width * width;
  i64 vector_steps = 0;
  if (column_stride == 1) {
    constexpr int rows_ahead = 8;
    for (; vector_steps < to.steps; ++vector_steps) {
      const i64 k = vector_steps * step_elements;
      for (i64 column = 0; column < vector_columns; column += width) {
        const Element* from = b + k * depth_stride + column;
        for (int row = 0; row < step_elements; ++row) __builtin_prefetch(from + (rows_ahead + row) * depth_stride);
        store(to.at(vector_steps, column), load_step<width>(from, depth_stride, to.depth - k));
      }
    }
  } else if (depth_stride == 1) {
    vector_steps = to.depth / step_elements / width * width;
    for (i64 column = 0; column < vector_columns; column += width) {
      for (i64 step = 0; step < vector_steps; step += width) {
        Steps square[width];
#pragma GCC unroll 16
        for (int i = 0; i < width; ++i) {
          const Element* from = b + (column + i) * column_stride + step * step_elements;
          __builtin_prefetch(from + width * column_stride);
          __builtin_memcpy(&square[i], from, sizeof(Steps));
        }
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < width; ++i) store(to.at(step + i, column), square[i]);
      }
    }
  }
  for (i64 step = 0; step < to.steps; ++step) {
    const i64 k = step * step_elements;
    for (i64 column = step < vector_steps ? vector_columns : 0; column < to.columns || column % width != 0; ++column) {
      const Element* from = b + k * depth_stride + column * column_stride;
      *to.at(step, column) = column < to.columns ? load_step<1>(from, depth_stride, to.depth - k) : 0;
    }
  }
}

using Block = Step[block_rows][packed_steps + line_bytes / sizeof(Step)];

static void pack_row(Step* to, const Element* a, i64 stride, i64 depth) {
  i64 k = 0;
  for (; stride == 1 && k + width * step_elements <= depth; k += width * step_elements)
    __builtin_memcpy(to + k / step_elements, a + k, sizeof(Steps));
  for (; k < depth; k += step_elements) to[k / step_elements] = load_step<1>(a + k * stride, stride, depth - k);
}

/// With few rows, the time goes on fetching B. If that is dense and moves on, what follows it is fetched meanwhile.
struct NextB {
  const char* cursor = nullptr;
  i64 bytes_per_step = 0;

  explicit NextB(const Matmul& p) {
    const bool is_dense = (p.b_column_stride == 1 && p.b_depth_stride == p.columns) ||
                          (p.b_depth_stride == 1 && p.b_column_stride == p.depth);
    if (!p.b_moves_on || !is_dense) return;
    cursor = reinterpret_cast<const char*>(static_cast<const Element*>(p.b) + p.columns * p.depth);
    bytes_per_step = sizeof(Steps) * panel_vectors / ((p.rows % block_rows > 2) + 1);
  }
};

template <int Rows, int Vectors>
static void multiply_block(const Block& a, const Step* b, i64 steps, Accumulator* to, i64 stride, bool starts_at_zero,
                           NextB& next) {
  const auto [ahead, bytes] = next;
  if constexpr (Rows < block_rows) next.cursor += steps * bytes;
  Accumulators accumulators[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    accumulators[i / Vectors][i % Vectors] = Accumulators{};
    __builtin_prefetch(to + i / Vectors * stride + i % Vectors * width);
  }
#pragma GCC unroll 2
  for (i64 step = 0; step < steps; ++step, b += panel_columns) {
    for (i64 offset = 0; Rows < block_rows && offset < bytes; offset += line_bytes)
      __builtin_prefetch(ahead + step * bytes + offset, 0, 2);
    Steps row_of_b[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) row_of_b[v] = load<Step, width>(b + v * width);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Steps factor = splat<width>(a[row][step]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) accumulators[row][v] = accumulate(accumulators[row][v], factor, row_of_b[v]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    Accumulator* address = to + i / Vectors * stride + i % Vectors * width;
    const Accumulators sum = accumulators[i / Vectors][i % Vectors];
    store(address, starts_at_zero ? sum : sum + load<Accumulator, width>(address));
  }
}

/// The rows of A that follow are fetched meanwhile.
template <int Rows>
static void multiply_rows(const Matmul& p, const Element* a, const Panels& b, Accumulator* accumulators,
                          bool starts_at_zero, NextB& next) {
  alignas(line_bytes) Block block;
  for (int row = 0; row < Rows; ++row) pack_row(block[row], a + row * p.a_row_stride, p.a_depth_stride, b.depth);
  int fetched_rows = 0;
  const int rows_per_panel = Rows * panel_columns / (b.columns + 1) + 1;
  i64 column = 0;
  for (; column + panel_columns <= b.columns; column += panel_columns) {
    for (int i = 0; i < rows_per_panel && fetched_rows < Rows; ++i, ++fetched_rows) {
      for (i64 k = 0; k < b.depth; k += line_bytes / sizeof(Element))
        __builtin_prefetch(a + (Rows + fetched_rows) * p.a_row_stride + k * p.a_depth_stride, 0, 2);
    }
    multiply_block<Rows, panel_vectors>(block, b.at(0, column), b.steps, accumulators + column, p.columns,
                                        starts_at_zero, next);
  }
  for (; column + width <= b.columns; column += width)
    multiply_block<Rows, 1>(block, b.at(0, column), b.steps, accumulators + column, p.columns, starts_at_zero, next);
  if (column == b.columns) return;
  Accumulator last[Rows][width];
  multiply_block<Rows, 1>(block, b.at(0, column), b.steps, last[0], width, true, next);
  for (int row = 0; row < Rows; ++row) {
    Accumulator* to = accumulators + row * p.columns + column;
    for (i64 i = 0; i < b.columns - column; ++i) to[i] = starts_at_zero ? last[row][i] : to[i] + last[row][i];
  }
}

extern "C" void tegula_entry(const Matmul* matmul) {
  const Matmul& p = *matmul;
  NextB next(p);
  constexpr i64 packed_columns = packed_row_bytes / sizeof(Step), packed_depth = packed_steps * step_elements;
  for (i64 column = 0; column < p.columns; column += packed_columns) {
    for (i64 k = 0; k < p.depth; k += packed_depth) {
      const i64 depth = least(packed_depth, p.depth - k);
      const Panels b{static_cast<Step*>(p.workspace), least(packed_columns, p.columns - column), depth,
                     (depth + step_elements - 1) / step_elements};
      pack(b, static_cast<const Element*>(p.b) + k * p.b_depth_stride + column * p.b_column_stride, p.b_depth_stride,
           p.b_column_stride);
      for (i64 row = 0; row < p.rows;) {
        const i64 left = p.rows - row;
        const auto multiply = left >= block_rows ? multiply_rows<block_rows>
                              : left >= 2        ? multiply_rows<2>
                                                 : multiply_rows<1>;
        multiply(p, static_cast<const Element*>(p.a) + row * p.a_row_stride + k * p.a_depth_stride, b,
                 static_cast<Accumulator*>(p.accumulators) + row * p.columns + column, p.starts_at_zero && k == 0,
                 next);
        row += left >= block_rows ? block_rows : least(left, 2);
      }
    }
  }
}
