// Traces sorts and counts. The IR sorts only unsigned words, so elements are encoded as keys whose order is NumPy's. A
// key holds its element's position wherever equal elements could be told apart, which makes the sort stable.
#include <bit>
#include <cmath>

#include "support/shapes.hpp"
#include "support/text.hpp"
#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

constexpr u64 low_ones(int count) { return ~u64{0} >> (64 - count); }
constexpr DType word_for(int bits) { return bits <= 32 ? DType::u32 : DType::u64; }

class Sorter {
 public:
  Sorter(const Builder& build, Variable value, int axis, bool descends)
      : build_(build),
        given_(build.read(value)),
        shape_(build.type(given_).shape),
        axis_(build.resolve_axis(axis, shape_.rank())),
        descends_(descends) {
    // These two have no sign in their top bit, and bf16 holds them exactly.
    const DType dtype = build.type(given_).dtype;
    x_ = dtype == DType::e2m1 || dtype == DType::e8m0 ? build.cast(given_, DType::bf16) : given_;
    if (has_gradient()) x_ = build.without_gradient(x_);
    dtype_ = build.type(x_).dtype;
    bits_ = 8 * size_of(dtype_);
    top_ = u64{1} << (bits_ - 1);
  }

  i64 length() const { return shape_[axis_]; }
  bool is_operand(Value value) const { return value == given_; }
  bool has_narrower_keys_without_positions() const { return bits_ + tag_bits() > 32 && !has_gradient(); }

  /// The first `count` values in order.
  Value sorted(i64 count) const {
    if (has_gradient()) return first(count)[0];
    const DType word = word_for(bits_);
    if (!ir::is_float(dtype_)) {
      const u64 flips = descends_ ? low_ones(bits_) : 0;
      const Value keys = least(apply(OpCode::bit_xor, ordered(word), flips), count, key_of_zero() ^ flips);
      return from_ordered(apply(OpCode::bit_xor, keys, flips), -1);
    }
    // Only zeros are equal and yet differ. The codes that NaNs would take leave room for their signs and positions.
    const u64 all = low_ones(8 * size_of(word)), flips = descends_ ? all : 0;
    const u64 first_zero = all / 2 + 1 - ir::max_tile_elements, first_positive = all / 2 + 1 + ir::max_tile_elements;
    const Value raw = raw_bits(word), size = magnitude(raw), sign = apply(OpCode::shift_right, raw, bits_ - 1);
    const Value place =
        descends_ ? build_.apply(OpCode::subtract, {build_.like(raw, length() - 1), positions(word)}) : positions(word);
    const Value if_zero =
        build_.apply(OpCode::add, {apply(OpCode::add, apply(OpCode::shift_left, place, 1), first_zero), sign});
    Value keys = build_.select(apply(OpCode::equal, sign, 0), apply(OpCode::add, size, first_positive),
                               build_.apply(OpCode::subtract, {build_.like(raw, first_zero), size}));
    keys = build_.select(apply(OpCode::equal, size, 0), if_zero, keys);
    // tf32's own NaN has so many bits set that its key would not fit. f32's is a tf32 too.
    const u64 nan = ir::float_bits(dtype_ == DType::tf32 ? DType::f32 : dtype_, NAN) & (top_ - 1);
    keys = build_.select(build_.is_nan(x_), build_.like(raw, first_positive + nan), keys);
    keys = apply(OpCode::bit_xor, least(apply(OpCode::bit_xor, keys, flips), count, first_zero ^ flips), flips);
    const Value if_negative =
        apply(OpCode::bit_or, build_.apply(OpCode::subtract, {build_.like(raw, first_zero), keys}), top_);
    const Value otherwise =
        build_.select(apply(OpCode::less, keys, first_positive), apply(OpCode::shift_left, keys, bits_ - 1),
                      apply(OpCode::subtract, keys, first_positive));
    return from_bits(build_.select(apply(OpCode::less, keys, first_zero), if_negative, otherwise));
  }

  /// The first `count` values in order, and their i32 positions.
  std::array<Value, 2> first(i64 count) const {
    const u64 flips = descends_ ? low_ones(bits_) : 0;
    if (bits_ == 64) {
      // No word holds such a key and a position, so it sorts by the lower half and then by the upper.
      const Value keys = apply(OpCode::bit_xor, ordered(DType::u64), flips);
      const Value order = position_in(with_positions(apply(OpCode::bit_and, keys, UINT32_MAX), -1, length(), 0));
      const Value upper = apply(OpCode::shift_right, in_order(keys, order), 32);
      const Value places = in_order(order, position_in(with_positions(upper, -1, count, 0)));
      return {in_order(given_, places), places};
    }
    const DType word = word_for(bits_ + tag_bits());
    const Value sign = ir::is_float(dtype_) ? apply(OpCode::shift_right, raw_bits(word), bits_ - 1) : -1;
    const Value packed =
        with_positions(apply(OpCode::bit_xor, ordered(word), flips), sign, count, key_of_zero() ^ flips);
    if (has_gradient()) {
      const Value places = position_in(packed);
      return {in_order(given_, places), places};
    }
    const Value keys = apply(OpCode::bit_xor, apply(OpCode::shift_right, packed, tag_bits()), flips);
    return {from_ordered(keys, packed), position_in(packed)};
  }

 private:
  bool has_gradient() const { return build_.tracer().is_for_gradients() && ir::is_float(build_.type(given_).dtype); }
  Value apply(OpCode code, Value value, u64 number) const {
    return code == OpCode::bit_xor && number == 0 ? value : build_.apply(code, value, number);
  }
  Value positions(DType dtype) const {
    return build_.iota(dtype, with_extent(filled_shape(shape_.rank(), 1), axis_, length()), axis_);
  }
  Value raw_bits(DType word) const { return build_.cast(build_.bits_of(x_), word); }
  Value magnitude(Value raw) const { return apply(OpCode::bit_and, raw, top_ - 1); }
  u64 key_of_zero() const { return ir::is_float(dtype_) || ir::is_signed(dtype_) ? top_ : 0; }

  /// Keys as wide as the elements. Both zeros have one, and so do all NaNs.
  Value ordered(DType word) const {
    const DType own = word_for(bits_);
    const Value raw = raw_bits(own);
    if (!ir::is_float(dtype_)) return build_.cast(apply(OpCode::bit_xor, raw, key_of_zero()), word);
    const Value size = magnitude(raw);
    const Value keys = build_.select(apply(OpCode::less, raw, top_), apply(OpCode::add, size, top_),
                                     build_.apply(OpCode::subtract, {build_.like(raw, top_), size}));
    return build_.cast(build_.select(build_.is_nan(x_), build_.like(raw, low_ones(bits_)), keys), word);
  }

  /// The lowest bit of `packed` is a float's sign.
  Value from_ordered(Value keys, Value packed) const {
    if (!ir::is_float(dtype_)) return from_bits(apply(OpCode::bit_xor, keys, key_of_zero()));
    keys = build_.cast(keys, DType::u32);
    const Value size =
        build_.select(apply(OpCode::less, keys, top_), build_.apply(OpCode::subtract, {build_.like(keys, top_), keys}),
                      apply(OpCode::subtract, keys, top_));
    const Value sign = apply(OpCode::shift_left, build_.cast(packed, DType::u32), bits_ - 1);
    return from_bits(build_.apply(OpCode::bit_or, {size, sign}));
  }

  Value from_bits(Value raw) const {
    raw = build_.cast(raw, ir::unsigned_of_size(bits_ / 8));
    return build_.cast(dtype_ == DType::boolean ? raw : build_.bitcast(raw, dtype_), build_.type(given_).dtype);
  }

  /// Below a key lie its position and a sign. Where they need a second word, they get all of it, which saves shifts.
  int tag_bits() const {
    const int needed = static_cast<int>(std::bit_width(static_cast<u64>(length() - 1))) + 1;
    return bits_ + needed <= 32 ? needed : 32;
  }
  Value with_positions(Value keys, Value sign, i64 count, u64 zero) const {
    const DType word = build_.type(keys).dtype;
    Value tag = apply(OpCode::shift_left, positions(word), 1);
    if (sign >= 0) tag = build_.apply(OpCode::bit_or, {tag, sign});
    return least(build_.apply(OpCode::bit_or, {apply(OpCode::shift_left, keys, tag_bits()), tag}), count,
                 zero << tag_bits() | (length() - 1) << 1);
  }
  /// The minimum changes nothing, but proves that the result can index the tile.
  Value position_in(Value packed) const {
    const Value tag = apply(OpCode::bit_and, build_.cast(packed, DType::u32), low_ones(tag_bits()));
    return build_.cast(apply(OpCode::minimum, apply(OpCode::shift_right, tag, 1), length() - 1), DType::i32);
  }

  Value in_order(Value tile, Value places) const {
    if (length() == 1) return tile;
    ir::Op take = build_.op(OpCode::take, {tile, places});
    take.axis = axis_;
    take.follows_order = true;
    return build_.tracer().append(std::move(take), {build_.type(tile).dtype, build_.type(places).shape});
  }

  /// `absent` is the key of the results that do not exist.
  Value least(Value keys, i64 count, u64 absent) const {
    if (length() == 1) return keys;
    ir::Op op = build_.op(OpCode::sort, {keys});
    op.axis = axis_;
    op.bits = absent;
    return build_.tracer().append(std::move(op), {build_.type(keys).dtype, with_extent(shape_, axis_, count)});
  }

  const Builder& build_;
  Value given_, x_;
  Shape shape_;
  int axis_;
  bool descends_;
  DType dtype_;
  int bits_;
  u64 top_;  // the sign bit
};

Variable count_in_bins(const Builder& build, Value bin, Value is_counted, i64 bins) {
  const Value bins_or_none = build.select(is_counted, build.cast(bin, DType::i32), build.constant(DType::i32, ~u64{0}));
  return build.declare(build.tracer().append(build.op(OpCode::bincount, {bins_or_none}), {DType::i32, {bins}}));
}

}  // namespace

Variable sort(Variable value, int axis, bool descends, SourceLocation where) {
  const Builder build("sort", where);
  const Sorter sorter(build, value, axis, descends);
  return build.declare(sorter.sorted(sorter.length()));
}

Variable argsort(Variable value, int axis, bool descends, SourceLocation where) {
  const Builder build("argsort", where);
  const Sorter sorter(build, value, axis, descends);
  return build.declare(build.cast(sorter.first(sorter.length())[1], DType::i64));
}

std::array<Variable, 2> topk(Variable value, std::int64_t count, int axis, bool descends, SourceLocation where) {
  const Builder build("topk", where);
  const Sorter sorter(build, value, axis, descends);
  if (count < 1 || count > sorter.length())
    build.refuse(text("k is {}, but must be from 1 to the axis's extent, {}", count, sorter.length()));
  const auto [values, positions] = sorter.first(count);
  const Value indices = build.cast(positions, DType::i64);
  // With one element, `values` may be the operand itself, which the substitute needs.
  if (sorter.has_narrower_keys_without_positions() && !sorter.is_operand(values))
    build.tracer().offer_substitute(values, sorter.sorted(count), indices);
  return {build.declare(values), build.declare(indices)};
}

Variable bincount(Variable value, std::int64_t bins, const Operand& mask, SourceLocation where) {
  const Builder build("bincount", where);
  std::vector operands{build.read(value), build.read(mask, DType::boolean)};
  build.align(operands);
  build.check_elements(build.cast(operands[0], DType::i64), build.index(bins), operands[1], "the result of bincount");
  return count_in_bins(build, operands[0], operands[1], bins);
}

Variable histogram(Variable value, std::int64_t bins, const Operand& low, const Operand& high, const Operand& mask,
                   SourceLocation where) {
  const Builder build("histogram", where);
  const auto both = [&](Value a, Value b) { return build.apply(OpCode::bit_and, {a, b}); };
  const Value x = build.read(value, DType::f64), first = build.read(low, DType::f64),
              last = build.read(high, DType::f64);
  const Value width = build.apply(OpCode::divide, build.apply(OpCode::subtract, {last, first}), bins);
  const Value is_distinct = both(build.apply(OpCode::less, {first, build.apply(OpCode::add, {first, width})}),
                                 build.apply(OpCode::less, {build.apply(OpCode::subtract, {last, width}), last}));
  build.check(both(is_distinct, build.apply(OpCode::less, width, INFINITY)),
              "histogram: it needs a finite range that rises, and bins that f64 can tell apart",
              ir::CheckKind::assertion);
  // The fma rounds the product by itself, where a multiplication could be contracted with the sum.
  const auto reaches = [&](Value bin) {
    const Value edge = build.apply(OpCode::add, {build.apply(OpCode::fma, {bin, width, build.like(x, 0)}), first});
    return build.apply(OpCode::less_equal, {edge, x});
  };
  // Rounding may put this guess one bin out, so the edges decide.
  const Value guess =
      build.apply(OpCode::floor, {build.apply(OpCode::divide, {build.apply(OpCode::subtract, {x, first}), width})});
  const Value next = build.apply(OpCode::add, guess, 1);
  const Value bin =
      build.select(reaches(next), next, build.select(reaches(guess), guess, build.apply(OpCode::subtract, guess, 1)));
  const Value is_inside = both(build.apply(OpCode::less_equal, {first, x}), build.apply(OpCode::less_equal, {x, last}));
  return count_in_bins(build, build.apply(OpCode::minimum, bin, bins - 1),
                       both(is_inside, build.read(mask, DType::boolean)), bins);
}

}  // namespace tegula::detail::trace
