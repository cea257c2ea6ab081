// What the passes remove, what they must keep, and where they place checks.
#include <random>

#include "harness/harness.hpp"
#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "ir/printer.hpp"
#include "ir/verifier.hpp"
#include "passes/intervals.hpp"
#include "runtime/launch/launch.hpp"
#include "trace/tracer.hpp"

namespace tests {
namespace {

using namespace tg::detail;
using testing::ElementsAre;
using testing::HasSubstr;
using tg::DType;

using Z = tg::Out<i64, 1>;
using X = tg::In<i64, 1>;
using N = const tg::Scalar<i64>&;
using Body = void (*)(Z, X, N);

/// Four programs, each with a piece of 8.
tg::Launch launch_of(Body body, i64 n = 0, i64 input_length = 32) {
  const tg::Kernel kernel{"kernel", body};
  const auto tensor = [](i64 length) { return tg::Tensor<i64>::zeros(tg::Device::check(), {length}); };
  return kernel(tensor(32).partition({8}), tensor(input_length), n);
}

std::string ir_of(Body body) { return launch_of(body).ir(); }

int occurrences(const std::string& listing, const std::string& part) {
  int count = 0;
  for (std::size_t at = 0; (at = listing.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

TEST(Simplify, ConstantsFoldWithTheKernelsArithmetic) {
  const std::string listing = ir_of([](Z z, X, N) {
    const tg::Scalar<int> minus_seven = -7;
    const tg::Scalar<std::int8_t> largest = 127;
    z.store(tg::cast<i64>(minus_seven / 2 * 1000 + minus_seven / 0 + (largest + 1)));
  });
  EXPECT_THAT(listing, HasSubstr("i64 = constant -3128 "));
  EXPECT_EQ(occurrences(listing, " = "), 2) << listing;  // that, and its broadcast
}

TEST(Simplify, IntegerIdentitiesGoButFloatOnesStay) {
  const std::string integers = ir_of([](Z z, X, N n) { z.store(1 * (0 + n - 0) / 1); });
  EXPECT_EQ(occurrences(integers, " = "), 2) << integers;
  EXPECT_THAT(ir_of([](Z z, X, N n) { z.store(1 / (0 - n)); }), AllOf(HasSubstr("= subtract"), HasSubstr("= divide")));
  // -0.0 + 0.0 is 0.0.
  EXPECT_THAT(ir_of([](Z z, X, N n) { z.store(tg::bitcast<i64>(tg::bitcast<double>(n) + 0.0)); }), HasSubstr("= add"));
}

TEST(Simplify, AConstantChoiceAndAReshapeUndoneLeaveNothing) {
  const std::string listing = ir_of([](Z z, X, N) { z.store(tg::reshape(tg::reshape(z.load(), {2, 4}), {8})); });
  EXPECT_EQ(occurrences(listing, "= reshape"), 0) << listing;
  const std::string choice = ir_of([](Z z, X, N n) { z.store(tg::where(tg::Scalar<int>(1) > 2, n * n, -n)); });
  EXPECT_THAT(choice, AllOf(HasSubstr("= negate"), Not(HasSubstr("= where")), Not(HasSubstr("= multiply"))));
}

TEST(Simplify, EqualOperationsMergeAndDifferentOnesDoNot) {
  const std::string listing = ir_of([](Z z, X, N n) {
    const auto tile = tg::reshape(z.load(), {2, 4});
    z.store(n * n + n * n + tg::sum(tg::max(tile, 0)) + tg::sum(tg::min(tile, 0)));
  });
  EXPECT_EQ(occurrences(listing, "= multiply"), 1) << listing;
  EXPECT_EQ(occurrences(listing, "= reduce"), 4) << listing;
  const std::string zeros = ir_of([](Z z, X, N n) {
    const auto real = tg::cast<float>(n);
    z.store(tg::cast<i64>(tg::atan2(0.0f, real) + tg::atan2(-0.0f, real)));
  });
  EXPECT_EQ(occurrences(zeros, "= atan2"), 2) << zeros;
}

TEST(Simplify, NothingMergesAcrossAStoreOrOutOfABranch) {
  const std::string listing = ir_of([](Z z, X, N n) {
    tg::when(n > 0, [&] { z.store(z.load() + n * n); });
    z.store(z.load() + n * n);
    z.store(z.load() + 1);
  });
  EXPECT_EQ(occurrences(listing, "= load"), 3) << listing;
  EXPECT_EQ(occurrences(listing, "= multiply"), 2) << listing;
}

TEST(DeadCode, UnusedValuesLoopsAndCarriedValuesGo) {
  const std::string listing = ir_of([](Z z, X x, N n) {
    auto unused = x.load_like(z);
    tg::Scalar<i64> total = 0;
    for (auto i : tg::range(n)) {
      unused *= i;
      total += i;
    }
    for (auto i : tg::range(n)) unused -= i;
    tg::when(n > 0, [&] { unused = -unused; });
    z.store(total);
  });
  EXPECT_EQ(occurrences(listing, "= loop"), 1) << listing;
  EXPECT_THAT(listing, HasSubstr("= add"));
  for (const char* gone : {"load", "multiply", "subtract", "branch"}) EXPECT_THAT(listing, Not(HasSubstr(gone)));
}

TEST(DeadCode, AnUnusedLoadKeepsItsCheck) {
  const Body body = [](Z, X x, N n) { x.tiled({8}).load(n); };
  EXPECT_THAT(ir_of(body), AllOf(HasSubstr("check_index"), Not(HasSubstr("= load"))));
  EXPECT_ERROR(launch_of(body, 4).sync(), "tile index 4 is out of range");
}

/// The place of each index check, in program order.
std::vector<std::string> places(Body body) {
  const std::string listing = ir_of(body);
  std::vector<std::string> found;
  for (std::size_t at = 0; (at = listing.find("check_index", at)) != std::string::npos;) {
    at = listing.find('(', at) + 1;
    found.push_back(listing.substr(at, listing.find(')', at) - at));
  }
  return found;
}

void copy_tile(const Z& z, const X& x, const tg::Scalar<i64>& index) { z.store(x.tiled({8}).load(index)); }

TEST(Checks, ThoseThatHoldForEveryLaunchAreProved) {
  const Body loop_over_tiles = [](Z z, X x, N) {
    for (auto i : tg::range(x.tiled({8}).tiles(0))) copy_tile(z, x, i);
  };
  EXPECT_THAT(places(loop_over_tiles), ElementsAre("proved"));
  EXPECT_THAT(places([](Z z, X, N n) { z.store(tg::sum(tg::extract(z.load(), {2}, n & 3))); }), ElementsAre("proved"));
  EXPECT_THAT(places([](Z z, X, N) { z.store(tg::sum(tg::extract(z.load(), {2}, z.index(0) % 4))); }),
              ElementsAre("proved"));
}

TEST(Checks, ThoseThatFollowFromSizesAndScalarsMoveToTheLaunch) {
  EXPECT_THAT(places([](Z z, X x, N n) { copy_tile(z, x, z.index(0) + n); }), ElementsAre("at launch"));
  // n may be negative.
  EXPECT_THAT(places([](Z z, X, N n) { z.tiled({2}).store(1, n % 4); }), ElementsAre("at launch"));
  const Body from_anywhere = [](Z z, X x, N n) {
    for (auto i : tg::range(n, x.tiled({8}).tiles(0))) copy_tile(z, x, i);
  };
  const Body by_another_count = [](Z z, X x, N) {
    for (auto i : tg::range(x.tiled({4}).tiles(0))) copy_tile(z, x, i);
  };
  EXPECT_THAT(places(from_anywhere), ElementsAre("at launch"));
  EXPECT_THAT(places(by_another_count), ElementsAre("at launch"));
}

TEST(Checks, ThoseOnLoadedOrCarriedValuesStayInTheKernel) {
  EXPECT_THAT(places([](Z z, X x, N) { copy_tile(z, x, tg::sum(z.load())); }), ElementsAre("in kernel"));
  const Body carried = [](Z z, X x, N n) {
    tg::Scalar<i64> index = 0;
    for (auto i : tg::range(n)) {
      copy_tile(z, x, index);
      index = i;
    }
    index = 0;
    tg::when(n > 0, [&] { index = 100; });
    copy_tile(z, x, index);
  };
  EXPECT_THAT(places(carried), ElementsAre("in kernel", "in kernel"));
}

TEST(Checks, ALaunchHandsBackOnlyThoseThatItsSizesLeaveInDoubt) {
  const Body body = [](Z z, X x, N n) { copy_tile(z, x, z.index(0) + n); };
  const auto is_checked = [&](i64 n, i64 length) {
    return prepare(launch_of(body, n, length)).specialization.checks.at(0) != 0;
  };
  EXPECT_FALSE(is_checked(0, 25));
  EXPECT_TRUE(is_checked(0, 24));
  EXPECT_FALSE(is_checked(1, 40));
  EXPECT_TRUE(is_checked(-1, 40));
  EXPECT_TRUE(is_checked(std::numeric_limits<i64>::max(), 40));
}

TEST(Checks, OneThatAlwaysFailsButIsNeverReachedIsNotRefused) {
  const Body body = [](Z z, X x, N n) { tg::when(n > 0, [&] { copy_tile(z, x, -1); }); };
  EXPECT_NO_THROW(launch_of(body, 0).sync());
  EXPECT_ERROR(launch_of(body, 1).sync(), "tile index -1 is out of range");
}

/// Builds a random program on integer scalars, and runs it as it goes, on one choice of programs and loop iterations.
class RandomProgram {
 public:
  explicit RandomProgram(int seed) : engine_(seed) {
    for (int axis = 0; axis < tg::max_rank; ++axis) sizes_.grid.push_back(1 + below(axis < 3 ? 5 : 300));
    add_operations(function_.body, 2);
  }

  const ir::Function& function() const { return function_; }
  const passes::LaunchSizes& sizes() const { return sizes_; }
  i128 value(ir::Value value) const { return ir::integer_value(function_.type(value).dtype, bits_[value]); }

 private:
  i64 below(u64 limit) { return static_cast<i64>(engine_() % limit); }

  ir::Value define(DType dtype, ir::Bits bits) {
    bits_.push_back(bits);
    return function_.new_value({dtype, {}});
  }

  ir::Value add(ir::Region& region, OpCode code, std::vector<ir::Value> operands, DType dtype, ir::Bits bits = 0) {
    if (!operands.empty()) {
      std::array<ir::Bits, 3> given{};
      for (std::size_t i = 0; i < operands.size(); ++i) given.at(i) = bits_[operands[i]];
      bits = ir::evaluate(code, function_.type(operands.back()).dtype, dtype, given);
    }
    ir::Op& op = region.ops.emplace_back(trace::make_op(code, std::move(operands), {}));
    op.bits = bits;
    op.results = {define(dtype, bits)};
    visible_.push_back(op.result());
    return op.result();
  }

  /// Small, or near a power of two, where wrapping begins.
  ir::Value constant(ir::Region& region, DType dtype) {
    const u64 base = below(4) == 0 ? u64{1} << (8 * (1 << below(4)) - 1 - below(2)) : 0;
    return add(region, OpCode::constant, {}, dtype, ir::wrap(dtype, base + static_cast<u64>(below(12) - 4)));
  }

  ir::Value operand(ir::Region& region, DType dtype) {
    const i64 kind = below(4);
    if (kind == 0) return constant(region, dtype);
    ir::Value chosen = -1;
    if (kind == 1 || visible_.empty()) {
      const auto axis = static_cast<int>(below(tg::max_rank));
      const i64 last = sizes_.grid[axis] - 1;
      const std::array positions{i64{0}, last, below(last + 1)};
      chosen = add(region, OpCode::program_id, {}, DType::i64, positions.at(below(3)));
      region.ops.back().axis = axis;
    } else {
      chosen = visible_[below(visible_.size())];
    }
    return function_.type(chosen).dtype == dtype ? chosen : add(region, OpCode::cast, {chosen}, dtype);
  }

  void add_loop(ir::Region& region, int depth) {
    ir::Op loop = trace::make_op(OpCode::loop, {}, {});
    for (int bound = 0; bound < ir::loop_bound_count; ++bound) loop.operands.push_back(operand(region, DType::i64));
    const ir::Bits begin = bits_[loop.operands[0]];
    const ir::Bits step = bits_[loop.operands[2]];
    const u64 iterations =
        ir::trip_count(static_cast<i64>(begin), static_cast<i64>(bits_[loop.operands[1]]), static_cast<i64>(step));
    if (iterations == 0) return;
    const std::array<u64, 3> choices{0, iterations - 1, engine_() % iterations};
    const std::size_t outside = visible_.size();
    visible_.push_back(define(DType::i64, begin + step * choices.at(below(3))));
    loop.regions.emplace_back().arguments = {visible_.back()};
    add_operations(loop.regions[0], depth - 1);
    visible_.resize(outside);
    region.ops.push_back(std::move(loop));
  }

  void add_operations(ir::Region& region, int depth) {
    constexpr auto first = static_cast<int>(OpCode::add);
    for (int count = 0; count < 12; ++count) {
      if (depth > 0 && below(6) == 0) add_loop(region, depth);
      const auto code = static_cast<OpCode>(first + below(static_cast<int>(OpCode::select) - first + 1));
      const DType dtype = below(2) == 0 ? DType::i64 : static_cast<DType>(below(static_cast<int>(DType::u64) + 1));
      if (!ir::accepts(ir::info(code).domain, dtype)) continue;
      std::vector<ir::Value> operands(ir::info(code).arity);
      for (ir::Value& value : operands) value = operand(region, dtype);
      if (code == OpCode::select) operands[0] = operand(region, DType::boolean);
      add(region, code, operands, ir::is_comparison(code) ? DType::boolean : dtype);
    }
  }

  std::mt19937_64 engine_;
  ir::Function function_;
  passes::LaunchSizes sizes_;
  std::vector<ir::Bits> bits_;
  std::vector<ir::Value> visible_;
};

TEST(Intervals, HoldEveryValueThatAProgramComputes) {
  int informative = 0;
  for (int seed = 0; seed < 3000; ++seed) {
    const RandomProgram program(seed);
    const ir::Function& function = program.function();
    ir::verify(function);
    for (const passes::LaunchSizes* sizes : {&program.sizes(), static_cast<const passes::LaunchSizes*>(nullptr)}) {
      passes::Intervals intervals(function, sizes);
      ir::walk(function.body, [&](const ir::Op& op) { intervals.visit(op); });
      for (ir::Value value = 0; value < count_of(function.types); ++value) {
        const auto [low, high] = intervals.of(value);
        ASSERT_TRUE(low <= program.value(value) && program.value(value) <= high)
            << "seed " << seed << ", value " << value << " of\n"
            << ir::print(function);
        informative += low < high && high - low < 100 && function.type(value).dtype != DType::boolean ? 1 : 0;
      }
    }
  }
  // Whole ranges would be sound too, and prove nothing.
  EXPECT_GT(informative, 30'000);
}

}  // namespace
}  // namespace tests
