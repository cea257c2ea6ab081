// Narrow floats, and the verifier and printer on functions built by hand.
#include <cmath>

#include "harness/harness.hpp"
#include "ir/printer.hpp"
#include "ir/verifier.hpp"
#include "trace/tracer.hpp"

namespace tests {
namespace {

using namespace tg::detail;
using namespace tg::detail::ir;
using tg::DType;

struct Format {
  DType dtype;
  int exponent_bits;
  int mantissa_bits;
  std::uint32_t largest;  // the code of the largest finite number
  int unused_bits = 0;

  std::uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  /// By the textbook formula, with no codes set aside for infinity and NaN.
  double magnitude(std::uint32_t code) const {
    const int exponent = static_cast<int>(code >> mantissa_bits);
    const double fraction = code % (1U << mantissa_bits) / std::pow(2.0, mantissa_bits);
    const int bias = (1 << (exponent_bits - 1)) - 1;
    return exponent == 0 ? fraction * std::pow(2.0, 1 - bias) : (1 + fraction) * std::pow(2.0, exponent - bias);
  }
  float decode(std::uint32_t code) const { return narrow_float_value(dtype, code << unused_bits); }
  std::uint32_t encode(float value) const { return narrow_float_bits(dtype, value) >> unused_bits; }
};

class NarrowFloats : public testing::TestWithParam<Format> {};
INSTANTIATE_TEST_SUITE_P(As, NarrowFloats,
                         testing::Values(Format{DType::f16, 5, 10, 0x7bff}, Format{DType::bf16, 8, 7, 0x7f7f},
                                         Format{DType::e4m3, 4, 3, 0x7e}, Format{DType::e5m2, 5, 2, 0x7b},
                                         Format{DType::tf32, 8, 10, 0x3fbff, 13}),
                         [](const auto& instance) { return std::string(name_of(instance.param.dtype)); });

TEST_P(NarrowFloats, EveryFiniteCodeHasItsValueAndRoundTrips) {
  const Format& format = GetParam();
  for (std::uint32_t code = 0; code <= format.largest; ++code) {
    const auto value = static_cast<float>(format.magnitude(code));
    ASSERT_EQ(format.decode(code), value) << code;
    ASSERT_EQ(std::bit_cast<int>(format.decode(code | format.sign())), std::bit_cast<int>(-value)) << code;
    ASSERT_EQ(format.encode(value), code);
    ASSERT_EQ(format.encode(-value), code | format.sign());
  }
}

TEST_P(NarrowFloats, RoundToNearestWithTiesToEvenFromZeroUp) {
  const Format& format = GetParam();
  for (std::uint32_t code = 0; code < format.largest; ++code) {
    const auto middle = static_cast<float>((format.magnitude(code) + format.magnitude(code + 1)) / 2);
    ASSERT_EQ(format.encode(std::nextafter(middle, 0.0f)), code);
    ASSERT_EQ(format.encode(middle), code + code % 2);
    ASSERT_EQ(format.encode(std::nextafter(middle, infinity)), code + 1);
  }
  EXPECT_EQ(format.encode(-std::numeric_limits<float>::denorm_min()), format.sign());
}

TEST_P(NarrowFloats, OverflowIsInfiniteButSaturatesInEightBits) {
  const Format& format = GetParam();
  const std::uint32_t ceiling = format.largest + (size_of(format.dtype) == 1 ? 0 : 1);
  const auto middle = static_cast<float>((format.magnitude(format.largest) + format.magnitude(format.largest + 1)) / 2);
  EXPECT_EQ(format.encode(std::nextafter(middle, 0.0f)), format.largest);
  for (const float value : {middle, std::numeric_limits<float>::max(), infinity}) {
    EXPECT_EQ(format.encode(value), ceiling);
    EXPECT_EQ(format.encode(-value), ceiling | format.sign());
  }
}

TEST_P(NarrowFloats, TheCodesAboveTheLargestAreInfinityAndNan) {
  const Format& format = GetParam();
  std::uint32_t code = format.largest + 1;
  if (format.dtype != DType::e4m3) {
    EXPECT_EQ(format.decode(code++ | format.sign()), -infinity);
  }
  for (; code < format.sign(); ++code) ASSERT_TRUE(std::isnan(format.decode(code))) << code;
  // Dropping this one's low bits would leave infinity.
  EXPECT_TRUE(std::isnan(format.decode(format.encode(std::bit_cast<float>(0x7f800001)))));
}

TEST(Numbers, HostTypesConvertThroughTheirOwnFormats) {
  EXPECT_EQ(tg::f16(65504).bits(), 0x7bff);
  EXPECT_EQ(tg::bf16(-2.0).bits(), 0xc000);
  EXPECT_EQ(static_cast<float>(tg::e4m3(1000)), 448.0f);
  EXPECT_EQ(static_cast<float>(tg::e5m2::from_bits(0x7b)), 57344.0f);
  EXPECT_EQ(tg::tf32(1 + 0x1p-10 + 0x1p-12).bits(), std::bit_cast<std::uint32_t>(1 + 0x1p-10f));
}

TEST(Numbers, ALiteralMayRoundButNotOverflow) {
  EXPECT_EQ(fit(Literal(0.1), DType::f32), std::bit_cast<std::uint32_t>(0.1f));
  EXPECT_EQ(fit(Literal(-128), DType::i8), static_cast<Bits>(-128));
  EXPECT_EQ(fit(Literal(448), DType::e4m3), 0x7eU);
  EXPECT_EQ(fit(Literal(-infinity), DType::e5m2), 0xfcU);
  for (const auto& [number, dtype] : {std::pair{Literal(128), DType::i8},
                                      {Literal(-1), DType::u64},
                                      {Literal(2), DType::boolean},
                                      {Literal(1.0), DType::i32},
                                      {Literal(1e39), DType::f32},
                                      {Literal(65520), DType::f16},
                                      {Literal(500), DType::e4m3},
                                      {Literal(infinity), DType::e4m3}}) {
    EXPECT_FALSE(fit(number, dtype)) << describe_number(number.dtype, number.bits) << " in " << name_of(dtype);
  }
}

/// A valid function for each test to damage: for (i : range(tiles)) { sum = sum + x.load(i) }; z.store(sum).
class HandBuilt : public testing::Test {
 protected:
  void SetUp() override {
    function_.name = "total";
    function_.where = {"built.cpp", 1};
    function_.parameters = {{ParameterKind::out, DType::f32, 1, {4}},
                            {ParameterKind::in, DType::f32, 1, {}},
                            {ParameterKind::constant, DType::i32, 0, {}, static_cast<Bits>(-3)}};
    function_.checks = {{{"built.cpp", 2}, "axis 0", CheckKind::tile_index}};
    const Type index{DType::i64, {}};
    const Type tile{DType::f32, {4}};
    Region& body = function_.body;
    const Value zero = add(body, OpCode::constant, {}, index);
    const Value one = add(body, OpCode::constant, {}, index);
    body.ops.back().bits = 1;
    const Value tiles = add(body, OpCode::tile_count, {}, index);
    count().parameter = 1;
    count().axis = 0;
    count().tile_extent = 4;
    const Value start = add(body, OpCode::load, {}, tile);
    body.ops.back().parameter = body.ops.back().piece_of = 0;

    Region inner;
    inner.arguments = {function_.new_value(index), function_.new_value(tile)};
    const Value checked = add(inner, OpCode::check_index, {inner.arguments[0], tiles}, index);
    inner.ops.back().check = 0;
    const Value loaded = add(inner, OpCode::load, {checked}, tile);
    inner.ops.back().parameter = 1;
    inner.ops.back().bits = std::bit_cast<std::uint32_t>(-0.0f);
    inner.yields = {add(inner, OpCode::add, {inner.arguments[1], loaded}, tile)};
    const Value total = add(body, OpCode::loop, {zero, tiles, one, start}, tile);
    loop().regions = {inner};
    body.ops.push_back(trace::make_op(OpCode::store, {total}, {"built.cpp", 3}));
    store().parameter = store().piece_of = 0;
    ASSERT_NO_THROW(verify(function_));
  }

  Value add(Region& region, OpCode code, std::vector<Value> operands, const Type& type) {
    region.ops.push_back(trace::make_op(code, std::move(operands), {"folder/built.cpp", 2}));
    return region.ops.back().results.emplace_back(function_.new_value(type));
  }

  Op& count() { return function_.body.ops[2]; }
  Op& own_load() { return function_.body.ops[3]; }
  Op& loop() { return function_.body.ops[4]; }
  Op& store() { return function_.body.ops[5]; }
  Region& inside() { return loop().regions[0]; }
  Op& check() { return inside().ops[0]; }
  Op& load() { return inside().ops[1]; }
  Op& sum() { return inside().ops[2]; }

  /// Applies the damage, and then undoes it.
  void expect_refused(const std::string& reason, const std::function<void()>& damage) {
    const Function intact = function_;
    damage();
    EXPECT_ERROR(verify(function_), reason);
    function_ = intact;
  }

  Function function_;
};

TEST_F(HandBuilt, AValueIsDefinedOnceAndUsedInItsScope) {
  expect_refused("built.cpp:3: a value is used outside the scope", [&] { store().operands = sum().results; });
  expect_refused("used outside the scope", [&] { std::swap(load(), sum()); });
  expect_refused("used outside the scope", [&] { inside().yields = loop().results; });
  expect_refused("a value is defined twice", [&] { sum().results = load().results; });
  expect_refused("value 99 does not exist", [&] { sum().operands[0] = 99; });
  expect_refused("value -1 does not exist", [&] { sum().results = {-1}; });
  expect_refused("body takes and yields no values", [&] { function_.body.yields = loop().results; });
}

TEST_F(HandBuilt, OperationsAreWellTyped) {
  expect_refused("add: wrong number of operands", [&] { sum().operands.pop_back(); });
  expect_refused("add: expected f32[4], but got i64", [&] { sum().operands[0] = check().result(); });
  expect_refused("bit_and: it does not take f32", [&] { sum().code = OpCode::bit_and; });
  expect_refused("add: it takes no region", [&] { sum().regions.emplace_back(); });
  expect_refused("200 is not an operation", [&] { sum().code = static_cast<OpCode>(200); });
  expect_refused("each extent must be at least 1", [&] { function_.types[load().result()].shape = {0}; });
  expect_refused("tiles: axis 1 does not exist", [&] { count().axis = 1; });
  expect_refused("indexing: it has no record", [&] { check().check = 1; });
  expect_refused("loop: wrong number of regions", [&] { loop().regions.clear(); });
  expect_refused("loop: expected 1 values, but got 0", [&] { inside().yields.clear(); });
  expect_refused("loop: expected f32[4], but got i64", [&] { loop().operands[3] = count().result(); });
}

TEST_F(HandBuilt, OnlyAProgramsOwnPieceIsWritten) {
  expect_refused("store: argument 2 is read-only", [&] { store().parameter = 1; });
  expect_refused("store: argument 3 is not a tensor", [&] { store().parameter = 2; });
  expect_refused("store: the kernel has no argument 4", [&] { store().parameter = 3; });
  expect_refused("store: an output can be reached only through", [&] { store().piece_of = -1; });
  expect_refused("load: an output can be reached only through", [&] { load().parameter = 0; });
  expect_refused("[4] is not the piece's shape", [&] { function_.parameters[0].piece = {2}; });
  expect_refused("does not match argument 2 (In<f16, 1>)", [&] { function_.parameters[1].dtype = DType::f16; });
}

TEST_F(HandBuilt, EachAccessCarriesItsOwnObligation) {
  const std::string unchecked = "load: the index on axis 0 has no bounds check";
  expect_refused(unchecked, [&] { load().operands = {inside().arguments[0]}; });
  expect_refused(unchecked, [&] { check().operands[1] = loop().operands[2]; });
  expect_refused(unchecked, [&] { count().parameter = 0; });
  expect_refused(unchecked, [&] { count().tile_extent = 2; });
  expect_refused("nothing requires the two tensors' extents to be equal", [&] { own_load().parameter = 1; });
}

/// Without the padding that aligns comments.
std::string squeezed(std::string listing) {
  for (std::size_t at = 0; (at = listing.find("  //")) != std::string::npos;) listing.erase(at, 1);
  return listing;
}

TEST_F(HandBuilt, PrintsWithTypesAttributesAndLines) {
  EXPECT_EQ(squeezed(print(function_)), R"(kernel "total" {
  @1: Out<f32, 1> in pieces of [4]
  @2: In<f32, 1>
  @3: Const<i32> = -3
  %0: i64 = constant 0 // built.cpp:2
  %1: i64 = constant 1 // built.cpp:2
  %2: i64 = tile_count @2 axis 0 by 4 // built.cpp:2
  %3: f32[4] = load @1 in piece of @1 // built.cpp:2
  %4: f32[4] = loop %0, %2, %1, %3 // built.cpp:2
  { (%5: i64, %6: f32[4])
    %7: i64 = check_index %5, %2 // built.cpp:2
    %8: f32[4] = load %7 @2 padding -0.0 // built.cpp:2
    %9: f32[4] = add %6, %8 // built.cpp:2
    yield %9
  }
  store %4 @1 in piece of @1 // built.cpp:3
}
)");
}

TEST_F(HandBuilt, PrintsAlikeHoweverItsValuesAreNumbered) {
  const std::string before = print(function_);
  loop().results = store().operands = {function_.new_value({DType::f32, {4}})};
  EXPECT_EQ(print(function_), before);
}

}  // namespace
}  // namespace tests
