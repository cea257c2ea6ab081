// Traces the Philox 4x32-10 generator (Salmon, Moraes, Dror and Shaw, SC 2011) as ordinary integer arithmetic.
#include <numbers>

#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

std::array<Value, 4> philox(const Builder& build, Value seed, Value counter) {
  constexpr std::array<std::uint32_t, 2> multipliers{0xD2511F53, 0xCD9E8D57};
  constexpr std::array<std::uint32_t, 2> key_steps{0x9E3779B9, 0xBB67AE85};
  const auto low = [&](Value wide) { return build.cast(wide, DType::u32); };
  const auto high = [&](Value wide) { return low(build.apply(OpCode::shift_right, wide, 32)); };
  const auto mix = [&](Value a, Value b, Value c) {
    return build.apply(OpCode::bit_xor, {build.apply(OpCode::bit_xor, {a, b}), c});
  };
  const Value zero = build.constant(DType::u32, 0);
  std::array<Value, 2> key{low(seed), high(seed)};
  std::array<Value, 4> words{low(counter), high(counter), zero, zero};
  for (int round = 0; round < 10; ++round) {
    const Value first = build.apply(OpCode::multiply, build.cast(words[0], DType::u64), multipliers[0]);
    const Value second = build.apply(OpCode::multiply, build.cast(words[2], DType::u64), multipliers[1]);
    words = {mix(high(second), words[1], key[0]), low(second), mix(high(first), words[3], key[1]), low(first)};
    key = {build.apply(OpCode::add, key[0], key_steps[0]), build.apply(OpCode::add, key[1], key_steps[1])};
  }
  return words;
}

/// The first `count` numbers of each call.
std::vector<Value> draw(const Builder& build, Distribution distribution, const Operand& seed, Variable counter,
                        int count) {
  // Any 64 bits make a seed, signed or not.
  const Value key = seed.is_literal && !ir::is_float(seed.literal.dtype) ? build.constant(DType::u64, seed.literal.bits)
                                                                         : build.read(seed, DType::u64);
  const auto words = philox(build, key, build.read(counter, DType::u64));
  const auto uniform = [&](Value word) {
    return build.apply(OpCode::multiply, build.cast(build.apply(OpCode::shift_right, word, 8), DType::f32), 0x1p-24);
  };
  std::vector<Value> numbers;
  Value radius = -1, angle = -1;
  for (int index = 0; index < count; ++index) {
    if (distribution != Distribution::normal) {
      numbers.push_back(distribution == Distribution::bits ? words.at(index) : uniform(words.at(index)));
      continue;
    }
    // Box and Muller's transform, of two words at a time. The logarithm's argument lies in (0, 1].
    if (index % 2 == 0) {
      const Value logarithm = build.apply(OpCode::log, {build.apply(OpCode::add, uniform(words.at(index)), 0x1p-24)});
      radius = build.apply(OpCode::sqrt, {build.apply(OpCode::multiply, logarithm, -2)});
      angle = build.apply(OpCode::multiply, uniform(words.at(index + 1)), 2 * std::numbers::pi);
    }
    numbers.push_back(
        build.apply(OpCode::multiply, {radius, build.apply(index % 2 == 0 ? OpCode::cos : OpCode::sin, {angle})}));
  }
  return numbers;
}

}  // namespace

Variable random(Distribution distribution, const Operand& seed, Variable counter, SourceLocation where) {
  const Builder build("random", where);
  return build.declare(draw(build, distribution, seed, counter, 1)[0]);
}

std::array<Variable, 4> random_four(Distribution distribution, const Operand& seed, Variable counter,
                                    SourceLocation where) {
  const Builder build("random", where);
  const std::vector<Value> numbers = draw(build, distribution, seed, counter, 4);
  return {build.declare(numbers[0]), build.declare(numbers[1]), build.declare(numbers[2]), build.declare(numbers[3])};
}

}  // namespace tegula::detail::trace
