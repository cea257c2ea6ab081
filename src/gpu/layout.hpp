// Which thread holds each element of a tile, and in which register.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <tegula/shape.hpp>
#include <vector>

namespace tegula::detail::gpu {

/// One digit of a mixed-radix number. Each step of it moves `stride` elements along `axis`.
struct Digit {
  static constexpr int no_axis = -1;  // threads that differ only in such a digit hold copies of the same elements

  int axis = no_axis;
  int count = 1;
  int stride = 0;

  friend bool operator==(const Digit&, const Digit&) = default;
};
using Digits = std::vector<Digit>;

/// Where `number`, read as these digits, leads in a tile of `rank` axes.
Shape position_of(const Digits& digits, int number, int rank);
/// How many numbers the digits can spell.
int span_of(const Digits& digits);
/// The digits that spell `number / first % count`. Both must fall between digits, or divide one.
Digits part_of(const Digits& digits, int first, int count);

/// A thread's number and a register's index are each read as digits, least significant first, and an element's position
/// is the sum of their moves. The digits may reach past a tile whose extents are not round: those registers overhang,
/// and hold garbage. No digit lies on an axis of extent 1.
class Layout {
 public:
  Layout() = default;
  Layout(const Digits& threads, const Digits& registers);

  /// Each thread takes `vector` neighbours along `fast_axis`, and the next thread the next.
  static Layout blocked(const Shape& shape, int fast_axis, int vector, int threads);

  const Digits& threads() const { return threads_; }
  const Digits& registers() const { return registers_; }
  int register_count() const { return span_of(registers_); }
  /// One more than the largest position along `axis`.
  int reach(int axis) const;
  bool overhangs(const Shape& shape) const;
  /// How many neighbours along `axis` one thread holds, as a power of two up to 16.
  int run_along(int axis) const;
  /// The axis along which a thread's first registers, or else neighbouring threads, lie side by side.
  int fastest_axis() const;
  bool has_copies() const;
  /// Whether several warps share a line along `axis`.
  bool crosses_warps(int axis, int warp_size) const;

  struct Holder {
    int thread = 0;
    int index = 0;  // of the register
  };
  /// Of the threads that have the element, the one that is most like `near`.
  Holder find(const Shape& position, int near = 0) const;

  /// With each axis `a` renamed `names[a]`. An axis renamed `no_axis` collapses: this gives the layout of a reduction's
  /// result, and that of a broadcast's operand.
  Layout renamed(const Shape& names) const;
  /// For a tile that is shorter along `axis`. The threads that held the rest now hold copies.
  Layout restricted(int axis, int extent) const;
  /// For a tile that is longer along `axis`. The rest goes to threads that held copies, if allowed, or to registers.
  Layout extended(int axis, int extent, bool uses_copies) const;
  /// The layout of shape `to` in which every thread keeps its bits, if there is one. Shapes of unequal sizes differ
  /// only in their last extents, and their elements in width.
  std::optional<Layout> regrouped(const Shape& from, const Shape& to) const;

  friend bool operator==(const Layout&, const Layout&) = default;

 private:
  Digits threads_;
  Digits registers_;
};

/// As in "{threads 1x4*2 0x8*1; registers 1x2*1}": each digit's axis, count and stride.
std::string describe(const Layout& layout);

/// The same moves, where each axis is itself spelt by digits on other axes. Nothing if a digit would carry.
std::optional<Digits> compose(const Digits& digits, std::span<const Digits> axes);

// Names for Layout::renamed.
/// Collapses the axes on which `small` has extent 1.
Shape names_within(const Shape& small);
/// Carries the axes of `from` to those of `to`, if the shapes differ only in axes of extent 1.
Shape names_across_reshape(const Shape& from, const Shape& to);
/// The axes whose extents are above 1.
Shape long_axes(const Shape& shape);
bool differ_only_in_unit_axes(const Shape& a, const Shape& b);

/// Each axis of `shape` as a run of `digits`, which spell a row-major index. Nothing if one cannot be cut there.
std::optional<std::vector<Digits>> cut_into_axes(const Digits& digits, const Shape& shape);

}  // namespace tegula::detail::gpu
