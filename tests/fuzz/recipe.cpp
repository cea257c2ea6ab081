#include "fuzz/recipe.hpp"

namespace tests::fuzz {

DType Dice::dtype() {
  if (has_only_floats_) return pick({DType::f32, DType::f32, DType::f64, DType::bf16});
  if (chance(50)) return pick({DType::f32, DType::i32, DType::bf16, DType::i64});
  return static_cast<DType>(below(static_cast<int>(DType::f64) + 1));
}

Shape Dice::shape(int rank, i64 most) {
  std::vector<i64> extents;
  for (int axis = 0; axis < rank; ++axis) {
    const i64 wanted = pick({1, 2, 3, 4, 5, 8, 16, 16, 24, 32, 64, 64, 100, 256});
    extents.push_back(std::min(wanted, most));
    most /= extents.back();
  }
  if (chance(50)) std::reverse(extents.begin(), extents.end());
  return extents;
}

i64 Dice::hostile_number() {
  return pick<i64>(
      {-1, -2, 127, 256, 2'000'000'000, INT32_MAX, INT32_MIN, i64{1} << 32, i64{1} << 58, INT64_MAX, INT64_MIN});
}

Recipe::Recipe(u64 seed)
    : dice(seed, seed >= first_seed_of_floats),
      hostility(dice.pick({0, 0, 3, 20})),
      is_ragged(seed % 7 == 3),
      is_matmul(seed % 3 == 2) {
  const int rank = is_matmul ? 2 : dice.pick({1, 2, 2, 3});
  pieces[0] = dice.shape(rank, dice.chance(10) ? 2048 : 512);
  if (is_matmul)
    pieces[0] = {dice.pick({16, 32, 40, 64, 64, 128, 128, 128, 192}), dice.pick({8, 24, 64, 64, 128, 128, 192})};
  pieces[1] = dice.shape(rank, 256);
  if (is_ragged) pieces[1][0] = pieces[0][0];
  if (is_ragged && is_matmul) pieces[1] = {pieces[0][0], 2};
  if (dice.chance(50)) pieces[1].push_back(tegula::whole);
  const DType sums = dice.pick({DType::i32, DType::u64, DType::f32, DType::i16, DType::f64});
  DType factors = dice.chance(70) ? dice.pick({DType::bf16, DType::f16}) : dice.dtype();
  if (factors == DType::e2m1 || factors == DType::e8m0) factors = DType::e4m3;  // mma takes neither
  if (is_matmul && dice.chance(40)) factors = dice.pick({DType::f32, DType::f32, DType::i8, DType::e4m3, DType::f64});
  parameters = {{ParameterKind::out,
                 is_matmul ? dice.pick({DType::f32, DType::bf16, DType::bf16, DType::i32}) : dice.dtype(), rank},
                {ParameterKind::out, dice.dtype(), pieces[1].rank()},
                {ParameterKind::atomic, is_matmul ? DType::f32 : sums, is_matmul ? 2 : 1 + dice.below(2)},
                {ParameterKind::in, dice.dtype(), 1},
                {ParameterKind::in, factors, 2},
                {ParameterKind::in, dice.dtype(), 3},
                {ParameterKind::in, dice.dtype(), rank},
                {ParameterKind::scalar, DType::i32, 0},
                {ParameterKind::scalar, DType::i64, 0},
                {ParameterKind::constant, DType::u64, 0}};
}

}  // namespace tests::fuzz
