// Narrow elements side by side in words, and the instructions that work on several at once.
#include <cmath>

#include "gpu/thread/builder.hpp"

namespace tegula::detail::gpu::thread {
namespace {

ir::Bits low_bits(ir::Bits bits, int count) { return count == 64 ? bits : bits & ((ir::Bits{1} << count) - 1); }

}  // namespace

Expr Builder::extract(Expr word, int index, int bits, DType result) {
  if (bits == 8 * size_of(word.dtype())) return bitcast(word, result);
  if (const auto number = word.constant()) {
    const ir::Bits field = low_bits(*number >> (index * bits), bits);
    return constant(result, ir::is_integer(result) ? ir::wrap(result, field) : field);
  }
  const Definition& source = definition(word);
  if (source.code == Code::pack && source.count == bits && index < 3 &&
      bits == 8 * size_of(operand(word, index).dtype()))
    return bitcast(operand(word, index), result);
  if (source.code == Code::extract)
    return extract(operand(word, 0), source.index * source.count / bits + index, bits, result);
  Op field = op(Code::extract, {word});
  field.index = index;
  field.count = bits;
  return add(std::move(field), result);
}

Expr Builder::pack(const Exprs& fields, int bits, DType result) {
  if (fields.size() == 1 && bits == 8 * size_of(result)) return bitcast(fields[0], result);
  if (std::ranges::all_of(fields, [](Expr field) { return field.constant().has_value(); })) {
    ir::Bits word = 0;
    for (int index = 0; index < count_of(fields); ++index)
      word |= low_bits(definition(fields[index]).bits, bits) << (index * bits);
    return constant(result, ir::is_integer(result) ? ir::wrap(result, word) : word);
  }
  bool is_whole = true;
  for (int index = 0; index < count_of(fields); ++index) {
    const Definition& field = definition(fields[index]);
    is_whole = is_whole && field.code == Code::extract && field.count == bits &&
               field.operands[0] == definition(fields[0]).operands[0] &&
               field.index == definition(fields[0]).index / count_of(fields) * count_of(fields) + index;
  }
  if (is_whole && bits * count_of(fields) == 8 * size_of(result))
    return extract(operand(fields[0], 0), definition(fields[0]).index / count_of(fields), 8 * size_of(result), result);
  if (result == DType::u32 && bits >= 8 && bits * count_of(fields) == 32) {
    if (const Expr word = pack_bytes(fields, bits); word.exists()) return word;
    if (const Expr word = bits == 16 ? pack_pair(fields[0], fields[1]) : Expr(); word.exists()) return word;
  }
  Op packed = op(Code::pack, fields);
  packed.count = bits;
  return add(std::move(packed), result);
}

/// Fields that come from one or two words, or four that are rounded in pairs.
Expr Builder::pack_bytes(const Exprs& fields, int bits) {
  const auto permute = [&](Expr low, Expr high, i64 selectors) {
    return add(op(Code::permute_bytes, {low, high, u32(selectors)}), DType::u32);
  };
  const auto is_rounded = [&](Expr field) { return is(field, OpCode::cast) && ir::is_8_bit_float(field.dtype()); };
  if (std::ranges::all_of(fields, is_rounded)) {
    Exprs pairs;
    for (const int first : {0, 2})
      pairs.push_back(narrow_pair(fields[0].dtype(), operand(fields[first], 0), operand(fields[first + 1], 0)));
    return permute(pairs[0], pairs[1], 0x5410);
  }
  std::vector<Value> words;
  i64 selectors = 0;
  for (int byte = 0; byte < 4; ++byte) {
    const Expr field = fields[byte * 8 / bits];
    if (definition(field).code != Code::extract || definition(field).count != bits ||
        operand(field, 0).dtype() != DType::u32)
      return {};
    if (!contains(words, operand(field, 0).value)) words.push_back(operand(field, 0).value);
    const i64 word = std::ranges::find(words, operand(field, 0).value) - words.begin();
    selectors |= (4 * word + definition(field).index * bits / 8 + byte % (bits / 8)) << (4 * byte);
  }
  return words.size() <= 2 ? permute({this, words.front()}, {this, words.back()}, selectors) : Expr();
}

Expr Builder::compute_pair(OpCode code, DType dtype, Expr left, Expr right) {
  Op both = op(Code::compute_pair, {left, right});
  both.arithmetic = code;
  both.dtype = dtype;
  return add(std::move(both), DType::u32);
}

Expr Builder::pack_pair(Expr low, Expr high) {
  const DType dtype = low.dtype();
  const auto both_are = [&](Expr a, Expr b, OpCode code) { return is(a, code) && is(b, code); };
  const auto pair_of = [&](Expr a, Expr b) { return pack({a, b}, 16, DType::u32); };
  if (both_are(low, high, OpCode::select) && operand(low, 0).value == operand(high, 0).value)
    return select(operand(low, 0), pair_of(operand(low, 1), operand(high, 1)),
                  pair_of(operand(low, 2), operand(high, 2)));
  if (!both_are(low, high, OpCode::cast) || !ir::is_narrow(dtype)) return {};
  const Expr a = operand(low, 0), b = operand(high, 0);
  // f32 has more than twice their digits, so rounding its result again gives what one rounding would.
  const OpCode code = definition(a).arithmetic;
  if (contains(paired_types, dtype) && code >= OpCode::add && code <= OpCode::multiply && both_are(a, b, code)) {
    const auto narrow = [&](Expr wide) {
      if (const auto bits = wide.constant()) {
        const ir::Bits rounded = ir::convert(DType::f32, dtype, *bits);
        return ir::convert(dtype, DType::f32, rounded) == *bits ? constant(dtype, rounded) : Expr();
      }
      const Expr source = narrow_source(wide);
      return source.exists() && source.dtype() == dtype ? source : Expr();
    };
    const Exprs parts{narrow(operand(a, 0)), narrow(operand(b, 0)), narrow(operand(a, 1)), narrow(operand(b, 1))};
    if (std::ranges::all_of(parts, &Expr::exists)) {
      // A whole number is added to a small integer before it is converted.
      const auto integer_in = [&](Expr part) {
        return is(part, OpCode::cast) && is(operand(part, 0), OpCode::cast) ? operand(operand(part, 0), 0) : part;
      };
      const double number = parts[2].constant() ? ir::float_value(dtype, definition(parts[2]).bits) : 0.5;
      if (code != OpCode::multiply && parts[2].value == parts[3].value && std::abs(number) <= 128 &&
          number == std::floor(number)) {
        const auto is_small = [&](Expr value) {
          return ir::is_integer(value.dtype()) && range(value).low >= -256 && range(value).high <= 256;
        };
        const auto moved = [&](Expr value) {
          return value.to(DType::i32) + static_cast<i64>(code == OpCode::add ? number : -number);
        };
        const Expr first = integer_in(parts[0]), second = integer_in(parts[1]);
        if (const Expr word =
                is_small(first) && is_small(second) ? small_integers_as(dtype, moved(first), moved(second)) : Expr();
            word.exists())
          return word;
      }
      return compute_pair(code, dtype, pair_of(parts[0], parts[1]), pair_of(parts[2], parts[3]));
    }
  }
  const Expr first = narrow_source(a), second = narrow_source(b);
  if (contains(paired_types, dtype) && first.exists() && second.exists() && first.dtype() == second.dtype() &&
      first.value != second.value) {
    if (const Expr word = small_floats_as(dtype, first, second); word.exists()) return word;
  }
  if (contains(paired_types, dtype) && both_are(a, b, OpCode::cast)) {
    if (const Expr word = small_integers_as(dtype, operand(a, 0), operand(b, 0)); word.exists()) return word;
  }
  return narrow_pair(dtype, a, b);
}

Expr Builder::narrow_pair(DType dtype, Expr low, Expr high) {
  Op pair = op(Code::narrow_pair, {low, high});
  pair.dtype = dtype;
  return add(std::move(pair), DType::u32);
}

Expr Builder::narrow_source(Expr wide) {
  const auto found = narrow_sources_.find(wide.value);
  return found != narrow_sources_.end() ? Expr{this, found->second} : Expr();
}

Expr Builder::twice(DType dtype, double number) {
  return u32(static_cast<i64>(ir::float_bits(dtype, number)) * 0x10001);
}

Expr Builder::small_floats_as(DType dtype, Expr low, Expr high) {
  if (low.dtype() == DType::e4m3) {
    // One permutation brings together bytes that are not yet neighbours.
    const Expr neighbours = pack({low, high}, 8, DType::u16);
    const Expr gathered = definition(neighbours).code == Code::pack ? pack_bytes({low, high, low, high}, 8) : Expr();
    const Expr halves =
        add(op(Code::widen_pair, {gathered.exists() ? extract(gathered, 0, 16, DType::u16) : neighbours}), DType::u32);
    const auto half = [&](int index) { return extract(halves, index, 16, DType::f16).to(DType::f32); };
    return dtype == DType::f16 ? halves : narrow_pair(dtype, half(0), half(1));
  }
  const auto is_nibble = [&](Expr value) {
    return definition(value).code == Code::extract && definition(value).count == 4;
  };
  if (low.dtype() != DType::e2m1 || !is_nibble(low) || !is_nibble(high)) return {};
  // Its fields fit in the wider type's, whose bias is greater. For bf16, the two shifted copies do not overlap.
  const auto field = [&](Expr value) {
    return Field{operand(value, 0).to(DType::u32), 4 * definition(value).index, 4};
  };
  const Expr codes = field_pair(field(low), field(high));
  if (dtype == DType::f16)
    return compute_pair(OpCode::multiply, dtype, ((codes << 9) | (codes << 12)) & 0x8e008e00, twice(dtype, 0x1p14));
  // The product can also take the high halves of two bytes from where they lie, which saves a shift.
  const Field first = field(low), second = field(high);
  const bool are_high =
      first.word.value == second.word.value && first.first % 8 == 4 && second.first == first.first + 16;
  const Expr copies = are_high ? ((first.word >> (first.first - 4)) & 0x00f000f0) * 0x104 : codes * 0x1040;
  return compute_pair(OpCode::multiply, dtype, copies & 0x81c081c0, twice(dtype, 0x1p126));
}

/// A small integer, put in the fraction of a power of two, is that much more than it. Conversions proper are slow.
Expr Builder::small_integers_as(DType dtype, Expr low, Expr high) {
  if (!ir::is_integer(low.dtype()) || low.dtype() != high.dtype()) return {};
  const i64 unit = dtype == DType::f16 ? 1024 : 128;
  const i128 least = std::min(range(low).low, range(high).low), most = std::max(range(low).high, range(high).high);
  const auto both_are = [&](i128 number) { return twice(dtype, static_cast<double>(number)); };
  const auto biased = [&](Expr word, Expr mask) {
    return add(op(Code::and_or, {word, mask, both_are(unit)}), DType::u32);
  };
  if (most - least < unit && least > -unit && least <= unit) {
    const auto offset = [&](Expr value) { return value.to(DType::i32) - static_cast<i64>(least); };
    const Expr both = integer_pair(offset(low), offset(high));
    const Expr raised = is(both, OpCode::bit_and) ? biased(operand(both, 0), operand(both, 1)) : both | both_are(unit);
    return least == unit ? raised : compute_pair(OpCode::subtract, dtype, raised, both_are(unit - least));
  }
  // bf16 has room for seven bits of a byte. The eighth doubles the bias that is taken off.
  const bool is_signed = least >= -128 && most < 128;
  if (dtype != DType::bf16 || !(is_signed || (least >= 0 && most < 256))) return {};
  const auto byte = [&](Expr value) {
    return size_of(value.dtype()) == 1 ? bitcast(value, DType::u8) : value.to(DType::u8);
  };
  const Expr bytes = integer_pair(byte(low), byte(high)) ^ (is_signed ? 0 : 0x800080);
  const Expr numbers =
      compute_pair(OpCode::subtract, dtype, biased(bytes, u32(0x7f007f)), biased(bytes, u32(0x800080)));
  return is_signed ? numbers : compute_pair(OpCode::add, dtype, numbers, both_are(128));
}

/// Two numbers below 2^16 in one word.
Expr Builder::integer_pair(Expr low, Expr high) {
  const auto is_word = [](Expr value) { return value.dtype() == DType::u32 || value.dtype() == DType::u16; };
  const auto field_of = [&](Expr value) -> std::optional<Field> {
    int shift = 0, bits = static_cast<int>(std::bit_width(static_cast<u64>(range(value).high)));
    for (bool is_shifted = false;; value = operand(value, 0)) {
      // Any other operand counts as a number that matches neither case.
      const ir::Bits number = definition(value).operands[1] >= 0 ? operand(value, 1).constant().value_or(32) : 32;
      if (is(value, OpCode::shift_right) && number < 32 && range(operand(value, 0)).low >= 0) {
        shift += static_cast<int>(number), is_shifted = true;
      } else if (is(value, OpCode::bit_and) && !is_shifted && std::has_single_bit(number + 1)) {
        bits = std::min(bits, static_cast<int>(std::bit_width(number)));
      } else if (!is(value, OpCode::cast) || !definition(value).is_exact) {
        break;
      }
    }
    const Definition& source = definition(value);
    if (source.code == Code::extract && is_word(operand(value, 0)) && shift + bits <= source.count)
      return Field{operand(value, 0).to(DType::u32), source.index * source.count + shift, bits};
    if (size_of(value.dtype()) <= 4 && ir::is_integer(value.dtype()) && shift + bits <= 32)
      return Field{value.to(DType::u32), shift, bits};
    return std::nullopt;
  };
  const auto a = field_of(low), b = field_of(high);
  const auto is_in_one_byte = [](const Field& field) { return field.first % 8 + field.bits <= 8; };
  if (!a || !b || !is_in_one_byte(*a) || !is_in_one_byte(*b)) return low.to(DType::u32) | (high.to(DType::u32) << 16);
  return field_pair(*a, *b);
}

/// Each lies within one byte, so no more than a permutation, shifts and a mask are needed.
Expr Builder::field_pair(const Field& low, const Field& high) {
  const i64 mask = ((1 << low.bits) - 1) | ((1 << high.bits) - 1) << 16;
  if (low.word.value == high.word.value) {
    if (high.first == low.first + 16) return (low.word >> low.first) & mask;
    // Two copies of a lone byte do not overlap.
    if (range(low.word).high < 256 && low.first == 0 && high.first < 8)
      return low.word * (1 + (1 << (16 - high.first))) & mask;
  }
  const Expr selectors = u32(low.first / 8 | (4 + high.first / 8) << 8);
  return add(op(Code::permute_bytes, {low.word >> (low.first % 8), high.word >> (high.first % 8), selectors}),
             DType::u32) &
         mask;
}

Expr Builder::widen_field(Expr field) {
  const Definition& source = definition(field);
  if (source.code != Code::extract || operand(field, 0).dtype() != DType::u32) return {};
  const Expr word = operand(field, 0);
  if (field.dtype() == DType::bf16) return bitcast(source.index == 1 ? word & 0xffff0000 : word << 16, DType::f32);
  if (field.dtype() == DType::e4m3 && contains(paired_types, DType::f16)) {
    const Expr pair = add(op(Code::widen_pair, {extract(word, source.index / 2, 16, DType::u16)}), DType::u32);
    return extract(pair, source.index % 2, 16, DType::f16).to(DType::f32);
  }
  if (field.dtype() != DType::e2m1 || source.count != 4) return {};
  // As f16, each has a low byte of 0, and one instruction looks up four high bytes. Neighbours share all but the last
  // step.
  const auto permute = [&](Expr low, Expr high, Expr selectors) {
    return add(op(Code::permute_bytes, {low, high, selectors}), DType::u32);
  };
  const int is_upper = source.index / 4;
  const Expr magnitudes = permute(u32(0x3e3c3800), u32(0x46444240), (word & 0x77777777) >> (16 * is_upper));
  const Expr signs = permute(word << 4, word, u32(is_upper != 0 ? 0x7362 : 0x5140)) & 0x80808080;
  const Expr pair = permute(magnitudes | signs, u32(0), u32(source.index % 4 / 2 != 0 ? 0x3424 : 0x1404));
  return extract(pair, source.index % 2, 16, DType::f16).to(DType::f32);
}

Exprs Builder::to_words(const Exprs& given, int bits) {
  Exprs elements = given, words;
  for (Expr& element : elements) element = element.dtype() == DType::boolean ? element.to(DType::u8) : element;
  if (bits == 0) bits = 8 * size_of(elements[0].dtype());
  for (const Expr element : bits == 64 ? elements : Exprs()) {
    for (const int half : {0, 1}) words.push_back(extract(element, half, 32, DType::u32));
  }
  for (int first = 0; bits < 64 && first < count_of(elements); first += 32 / bits) {
    const Exprs fields(elements.begin() + first, elements.begin() + std::min(first + 32 / bits, count_of(elements)));
    words.push_back(pack(fields, bits, unsigned_of(next_power_of_two(bits * count_of(fields)))));
  }
  return words;
}

Exprs Builder::from_words(const Exprs& words, DType dtype, int count, int bits) {
  if (bits == 0) bits = 8 * size_of(dtype);
  Exprs elements;
  for (int index = 0; index < count; ++index) {
    const DType stored = dtype == DType::boolean ? DType::u8 : dtype;
    const Expr element = bits == 64 ? pack({words[2 * index], words[2 * index + 1]}, 32, dtype)
                                    : extract(words[index * bits / 32], index % (32 / bits), bits, stored);
    elements.push_back(element.to(dtype));
  }
  return elements;
}

}  // namespace tegula::detail::gpu::thread
