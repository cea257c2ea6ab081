// Mistakes that tracing finds, each with the line that made it.
#include <optional>

#include "harness/harness.hpp"

namespace tests {
namespace {

using Z = tg::Out<float, 2>;
using X = tg::In<float, 2>;
using Tile = tg::Tile<float, 2>;
using Body = void (*)(Z, X);

int blamed_line = 0;
void blame_next_line(int line = __builtin_LINE()) { blamed_line = line + 1; }

tg::Launch launch_of(Body body, const tg::Shape& piece = {4, 8}) {
  const tg::Kernel kernel{"kernel", body};
  const auto tensor = [] { return tg::Tensor<float>::zeros(tg::Device::check(), {8, 8}); };
  return kernel(tensor().partition(piece), tensor());
}

/// The launch is traced but not run, and must fail at the line that the body blames.
void expect_refused(const std::string& reason, Body body, const tg::Shape& piece = {4, 8}) {
  blamed_line = 0;
  const std::string message = error_of([&] { launch_of(body, piece).ir(); });
  EXPECT_THAT(message, testing::StartsWith("errors_test.cpp:" + std::to_string(blamed_line) + ": "));
  EXPECT_THAT(message, testing::HasSubstr(reason));
}

/// For a mistake that fits in one expression of z and x.
#define EXPECT_REFUSED(expression, reason)                                \
  expect_refused(reason, []([[maybe_unused]] Z z, [[maybe_unused]] X x) { \
    blamed_line = tg::here().line;                                        \
    static_cast<void>(expression);                                        \
  })

Tile tile_of(i64 rows, i64 columns) { return tg::zeros<float>({rows, columns}); }

TEST(TraceErrors, ShapesMustMatch) {
  EXPECT_REFUSED(z.load() + tile_of(4, 4), "add: cannot broadcast [4, 8] with [4, 4]");
  EXPECT_REFUSED(z.store(tile_of(8, 8)), "store: cannot broadcast [8, 8] to [4, 8]");
  EXPECT_REFUSED(tg::reshape(z.load(), {5, 5}), "reshape: cannot turn [4, 8] into [5, 5]");
  EXPECT_REFUSED(tg::permute(z.load(), {1, 1}), "permute: [1, 1] is not an order of the axes");
  EXPECT_REFUSED(tg::mma(z.load(), z.load()), "[4, 8] by [4, 8]: the inner extents differ; transpose the second tile");
  EXPECT_REFUSED(tg::mma(z.load(), tile_of(8, 2), z.load()), "is f32[4, 2], but the accumulator is f32[4, 8]");
}

TEST(TraceErrors, AxesMustExist) {
  EXPECT_REFUSED(tg::sum(z.load(), 2), "sum: axis 2 does not exist at rank 2");
  EXPECT_REFUSED(z.index(-3), "index: axis -3 does not exist");
  EXPECT_REFUSED(x.tiled({4, 4}).tiles(2), "tiles: axis 2 does not exist");
  EXPECT_REFUSED(tg::expand_dims(z.load(), 3), "expand_dims: axis 3 does not exist");
}

TEST(TraceErrors, ATilesMissingAxisNamesItsLineToo) { EXPECT_REFUSED(z.load().extent(2), "axis 2 does not exist"); }

TEST(TraceErrors, LiteralsMustFit) {
  EXPECT_REFUSED(tg::cast<std::uint8_t>(z.load()) % 256, "the number 256 does not fit in u8");
  EXPECT_REFUSED(z.index(0) * 0.5, "the number 0.5 does not fit in i64");
  EXPECT_REFUSED(-1 < tg::cast<unsigned>(z.load()), "the number -1 does not fit in u32");
  EXPECT_REFUSED(z.store(1e39), "the number 1e+39 does not fit in f32");
  EXPECT_REFUSED(x.tiled({4, 4}, 1e39), "tiled: the number 1e+39 does not fit in f32");
  EXPECT_REFUSED(tg::iota<std::int8_t>(129), "iota: the number 128 does not fit in i8");
}

TEST(TraceErrors, TilesHaveALeastAndAGreatestSize) {
  EXPECT_REFUSED(tg::zeros<float>({4, 0}), "a tile cannot have shape [4, 0]");
  EXPECT_REFUSED(x.tiled({-1, 4}), "a tile cannot have shape [-1, 4]");
  EXPECT_REFUSED(x.tiled({1024, 1025}), "a tile of [1024, 1025] is too large: the limit is 1048576 elements");
  EXPECT_REFUSED(tg::zeros<float>({i64{1} << 32, i64{1} << 32}), "is too large");
  EXPECT_REFUSED(tile_of(2048, 1) + tile_of(1, 2048), "add: a tile of [2048, 2048] is too large");
  EXPECT_NO_THROW(launch_of([](Z z, X) { z.store(tg::sum(tile_of(1024, 1024))); }).ir());
}

TEST(TraceErrors, AWholeAxisCannotBeOneTile) {
  const Body body = [](Z z, X) {
    blame_next_line();
    z.store(1.0f);
  };
  expect_refused("the piece is [4, whole], so its extent on axis 1 is known only at run time", body, {4, tg::whole});
}

TEST(TraceErrors, ChecksThatAlwaysFailAreFoundWithoutRunning) {
  EXPECT_REFUSED(x.tiled({4, 4}).load(0, -1), "tile index -1 is always out of range for axis 1 of argument 2");
  EXPECT_REFUSED(z.tiled({4, 4}).store(0, 0, 2), "2 is always out of range for axis 1 of this program's piece");
  EXPECT_REFUSED(z.tiled({4, 4}).load(z.index(0) + 1, 0), "the tile index is always out of range for axis 0");
  EXPECT_REFUSED(x.tiled({4, 4}).load(-1 - z.index(0), 0), "the tile index is always out of range");
  expect_refused("range: the step is 0", [](Z z, X) {
    blame_next_line();
    for (auto i : tg::range(0, 4, 0)) z.store(tg::cast<float>(i));
  });
}

TEST(TraceErrors, AValueCannotLeaveItsLoopOrBranch) {
  expect_refused("is used after the loop or branch that made it", [](Z z, X) {
    std::optional<Tile> escaped;
    for ([[maybe_unused]] auto i : tg::range(2)) escaped.emplace(z.load());
    blame_next_line();
    z.store(escaped.value());
  });
  expect_refused("is used after the loop or branch that made it", [](Z z, X) {
    std::vector<Tile> escaped;
    const auto make = [&] { escaped.push_back(z.load()); };
    blame_next_line();
    tg::when(z.index(0) < 1, make, [&] { z.store(escaped[0]); });
  });
}

TEST(TraceErrors, ALoopCannotBeLeftEarly) {
  const std::string reason = "left by break, return or a caught exception";
  expect_refused(reason, [](Z z, X) {
    blame_next_line();
    for ([[maybe_unused]] auto i : tg::range(2)) break;
    z.store(1.0f);
  });
  expect_refused(reason, [](Z, X) {
    blame_next_line();
    for ([[maybe_unused]] auto i : tg::range(2)) return;
  });
  expect_refused(reason, [](Z z, X) {
    blame_next_line();
    EXPECT_THROW(tg::when(z.index(0) < 1, [] { throw std::logic_error("host"); }), std::logic_error);
  });
}

TEST(TraceErrors, ATileKeepsItsShapeThroughALoop) {
  expect_refused("cannot assign f32[8, 4] to the f32[4, 8] from errors_test.cpp:", [](Z z, X) {
    auto tile = z.load();
    blame_next_line();
    for ([[maybe_unused]] auto i : tg::range(2)) tile = tg::transpose(tile);
  });
}

TEST(TraceErrors, AHandleCannotOutliveItsKernel) {
  static std::vector<Z> outputs;
  static std::vector<Tile> tiles;
  const Body keep = [](Z z, X) {
    outputs.clear(), tiles.clear();
    outputs.push_back(z);
    tiles.push_back(z.load());
  };
  launch_of(keep).ir();
  EXPECT_REFUSED(z.store(tiles[0]), "belongs to another kernel");
  EXPECT_REFUSED(outputs[0].store(1.0f), "belongs to another kernel");
  EXPECT_REFUSED(x.load_like(outputs[0]), "belongs to another kernel");
  EXPECT_ERROR(tiles[0] + 1.0f, "errors_test.cpp:" + std::to_string(__LINE__) + ": a tile or kernel parameter is used");
  outputs.clear();
  tiles.clear();
}

void nest(const Z& z, int depth) {
  if (depth == 0) return z.store(1.0f);
  blame_next_line();
  for ([[maybe_unused]] auto i : tg::range(1)) nest(z, depth - 1);
}

TEST(TraceErrors, NestingHasALimit) {
  EXPECT_NO_THROW(launch_of([](Z z, X) { nest(z, 32); }).sync());
  expect_refused("nest more than 32 deep", [](Z z, X) { nest(z, 33); });
}

TEST(TraceErrors, AnEndlessHostLoopStopsAtTheLimitOnOperations) {
  expect_refused("more than 100000 operations; a host loop is unrolled", [](Z z, X) {
    auto tile = z.load();
    blame_next_line();
    for (;;) tile = -tile;
  });
}

TEST(TraceErrors, CheckFindsAHostVariableChangedInATracedLoop) {
  const Body body = [](Z z, X) {
    int iterations = 0;
    for ([[maybe_unused]] auto i : tg::range(4)) z.store(++iterations);
  };
  EXPECT_THAT(error_of([&] { launch_of(body).sync(); }),
              testing::AllOf(testing::HasSubstr("must not change a host variable inside tg::range"),
                             testing::ContainsRegex("first: .*constant 1.0 .*errors_test.cpp"),
                             testing::ContainsRegex("again: .*constant 2.0")));
}

TEST(TraceErrors, CheckFindsAGlobalChangedBetweenLaunches) {
  static float gain = 0;
  gain = 1;
  const tg::Launch launch = launch_of([](Z z, X) { z.store(gain); });
  launch.sync();
  gain = 2;
  EXPECT_ERROR(launch.sync(), "kernel \"kernel\" gives different code when traced again");
}

TEST(TraceErrors, TheHostsOwnExceptionPassesThroughAndIsNotCached) {
  static bool ready = false;
  ready = false;
  const tg::Launch launch = launch_of([](Z z, X) {
    for (auto i : tg::range(2)) {
      if (!ready) throw std::logic_error("not ready");
      z.store(tg::cast<float>(i));
    }
  });
  EXPECT_THROW(launch.sync(), std::logic_error);
  ready = true;
  EXPECT_NO_THROW(launch.sync());
}

}  // namespace
}  // namespace tests
