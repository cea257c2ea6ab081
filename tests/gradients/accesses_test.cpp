// Gradients through each way to load, store, branch and loop, against finite differences.
#include <cmath>

#include "gradients/fixture.hpp"

namespace tests::gradients {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Position = tg::Scalar<i64>;
using Places = tg::In<int, 1>;

struct AccessCase {
  std::string name;
  void (*program)(Output y, Input x, Input w, Places places);
  tg::Shape output{11, 13}, piece{4, 4}, x{11, 13};
};

Matrix shifted(const Input& x, const Output& y, const Position& down, const Position& right) {
  return x.tiled(y.tile_shape(), 0.5).load_at(y.offset(0) + down, y.offset(1) + right);
}
tg::Scalar<double> element(const Input& w, const Position& row, const Position& column) {
  return w.gather(tg::indices(row, column));
}
Matrix rows_of(const Output& y) { return tg::cast<double>(y.offset(0) + tg::iota({y.tile_extent(0), 1}, 0)); }

const std::vector<AccessCase>& loads() {
  static const std::vector<AccessCase> cases{
      {"windows under a reduction",
       [](Output y, Input x, Input, Places) {
         y.store(tg::cumsum(x.tiled({4, 4}, 0).load_at(y.offset(0) - 1, y.offset(1) + 2) * x.load_like(y), 1));
       }},
      {"a stencil that is not linear",
       [](Output y, Input x, Input w, Places) {
         y.store(tg::sin(shifted(x, y, -1, 2) * rows_of(y)) * shifted(x, y, 5, 0) / shifted(w, y, 0, -1));
       }},
      {"a stencil on a larger input",
       [](Output y, Input x, Input, Places) { y.store(shifted(x, y, 0, 0) * shifted(x, y, 2, 2)); },
       {8, 8},
       {4, 4},
       {10, 10}},
      {"a stencil of whole rows",
       [](Output y, Input x, Input w, Places) {
         y.store(tg::exp(shifted(x, y, -1, 0)) * tg::sum(shifted(x, y, 1, 0) * shifted(w, y, 0, 0)) +
                 shifted(w, y, 0, 1));
       },
       {11, 13},
       {1, 16}},
      {"taps in a loop",
       [](Output y, Input x, Input w, Places) {
         auto sum = tg::zeros<double>(y.tile_shape());
         for (auto i : tg::range(3)) {
           for (auto j : tg::range(-1, 2)) sum += shifted(x, y, i, j) * element(w, i, j + 1);
         }
         y.store(tg::tanh(sum));
       }},
      {"a strided window",
       [](Output y, Input x, Input, Places) {
         y.store(tg::max(tg::reshape(x.tiled({4, 8}, -2).load_at(y.offset(0), 2 * y.offset(1) + 1), {4, 4, 2}), 2));
       },
       {11, 6}},
      {"tiles in reverse",
       [](Output y, Input x, Input, Places) {
         y.store(tg::exp(x.tiled({4, 4}, 0).load(tg::grid_extent(0) - 1 - y.index(0), y.index(1))));
       }},
      {"a transposition",
       [](Output y, Input x, Input w, Places) {
         y.store(tg::transpose(x.tiled({2, 4}).load(y.index(1), y.index(0))) * w.load_like(y));
       },
       {11, 13},
       {4, 2},
       {13, 11}},
      {"tiles that two programs share",
       [](Output y, Input x, Input, Places) {
         y.store(tg::exp(x.tiled({4, 4}, 0).load(y.index(0) / 2, y.index(1))));
       }},
      {"an outer product",
       [](Output y, Input x, Input w, Places) {
         y.store(x.tiled({4, 1}).load(y.index(0), 3) * w.tiled({1, 4}).load(2, y.index(1)));
       }},
      {"a part of the input", [](Output y, Input x, Input, Places) { y.store(tg::exp(shifted(x, y, 1, 2))); }, {8, 8}},
      {"a gather of a box",
       [](Output y, Input x, Input, Places) {
         const auto rows = y.offset(0) + tg::iota({4, 1}, 0) + 1, columns = y.offset(1) + tg::iota({1, 4}, 1);
         y.store(tg::exp(x.gather(tg::indices(rows, columns), (rows < 11) & (columns < 12), 0)));
       }},
      {"a strided gather",
       [](Output y, Input x, Input, Places) {
         const auto rows = y.offset(0) + tg::iota({4, 1}, 0), columns = 2 * (y.offset(1) + tg::iota({1, 4}, 1));
         y.store(tg::exp(x.gather(tg::indices(rows, columns), (rows < 11) & (columns < 13))));
       },
       {11, 7}},
      {"a gather that repeats",
       [](Output y, Input x, Input, Places) {
         const auto rows = tg::clip(y.offset(0) + tg::iota({4, 1}, 0) - 2, 0, 10);
         y.store(tg::exp(x.gather(tg::indices(rows, (y.offset(1) + tg::iota({1, 4}, 1)) / 2))));
       }},
      {"rows by index",
       [](Output y, Input x, Input, Places places) {
         const auto rows = tg::expand_dims(places.tiled({4}, 0).load(y.index(0)), 1);
         const auto columns = y.offset(1) + tg::iota({1, 4}, 1);
         y.store(x.gather(tg::indices(rows, columns), columns < 13) * x.load_like(y));
       }},
      {"tiles by index",
       [](Output y, Input x, Input, Places places) {
         y.store(tg::exp(x.tiled({1, 4}).load(places.gather(y.index(0)), y.index(1))));
       }},
      {"a label in each row",
       [](Output y, Input x, Input w, Places places) {
         const auto rows = y.offset(0) + tg::iota(4);
         const auto labels = tg::indices(rows, places.tiled({4}).load(y.index(0)));
         const auto picked = x.gather(labels, rows < 11) * w.gather(labels, rows < 11);
         y.store(tg::expand_dims(picked * tg::sum(tg::exp(x.tiled({4, 16}).load(y.index(0), 0)), 1), 1));
       },
       {11, 1},
       {4, 1}},
      {"stores that leave the piece",
       [](Output y, Input x, Input w, Places) {
         const auto parts = y.tiled({4, 3});
         parts.store_at(tg::exp(x.tiled({4, 3}, 0).load_at(y.offset(0), y.offset(1))), -1, -1);
         parts.store_at(tg::exp(w.tiled({4, 3}, 0).load_at(y.offset(0), y.offset(1))), 1, 2);
       }},
      {"a store over a constant",
       [](Output y, Input x, Input w, Places) {
         y.store(7);
         tg::when(y.index(0) != y.index(1), [&] { y.store(x.load_like(y) * w.load_like(y)); });
       }},
      {"a sum into the output", [](Output y, Input x, Input, Places) { y.store(y.load() + tg::exp(x.load_like(y))); }},
      {"an input that is not read",
       [](Output y, Input x, Input w, Places) { y.store(x.load_like(y) + tg::floor(w.load_like(y))); }},
      {"an empty input",
       [](Output y, Input x, Input w, Places) {
         auto sum = w.load_like(y);
         for (auto k : tg::range(x.tiled({4, 4}).tiles(1))) sum *= x.tiled({4, 4}).load(y.index(0), k);
         y.store(sum);
       },
       {11, 13},
       {4, 4},
       {11, 0}},
      {"an empty output", [](Output y, Input x, Input, Places) { y.store(element(x, 0, 0)); }, {0, 13}},
  };
  return cases;
}

const std::vector<AccessCase>& control_flow() {
  static const std::vector<AccessCase> cases{
      {"a recurrence",
       [](Output y, Input x, Input w, Places) {
         auto state = w.tiled({4, 1}).load(y.index(0), 0);
         for (auto j : tg::range(x.extent(1))) {
           state = tg::tanh(state * element(w, 0, j) + x.tiled({4, 1}).load(y.index(0), j));
           y.tiled({4, 1}).store(state, 0, j);
         }
       },
       {11, 13},
       {4, tg::whole}},
      {"both arms",
       [](Output y, Input x, Input w, Places) {
         auto value = x.load_like(y);
         tg::when(
             element(w, y.index(0), y.index(1)) > 0, [&] { value *= w.load_like(y); }, [&] { value = tg::exp(value); });
         tg::when(
             y.index(0) == 1, [&] { y.store(value); }, [&] { y.store(value * value); });
       }},
      {"jumps",
       [](Output y, Input x, Input, Places) {
         tg::return_if(y.index(1) == 2);
         auto sum = tg::zeros<double>({4, 4});
         for (auto k : tg::range(4)) {
           tg::continue_if(k == y.index(0));
           sum += tg::sin(x.tiled({4, 4}).load(y.index(0), k));
         }
         y.store(sum * sum);
       }},
      {"a running sum",
       [](Output y, Input x, Input, Places) {
         auto carry = tg::zeros<double>({4, 1});
         for (auto j : tg::range(y.tiled({4, 4}).tiles(1))) {
           const auto values = tg::exp(x.tiled({4, 4}).load(y.index(0), j));
           y.tiled({4, 4}).store(tg::cumsum(values, 1) + carry, 0, j);
           carry += tg::sum(values, 1, tg::keepdims);
         }
       },
       {11, 13},
       {4, tg::whole}},
      {"a running maximum, backwards and in steps",
       [](Output y, Input x, Input w, Places) {
         auto top = w.load_like(y), other = top;
         for (auto k : tg::range(9, -1, -3))
           std::swap(top = tg::maximum(top, x.tiled({4, 4}).load_at(y.offset(0), k)), other);
         y.store(top * other);
       }},
      {"extremes of a loop",
       [](Output y, Input x, Input w, Places) {
         auto top = w.load_like(y), least = tg::full<double>({4, 1}, INFINITY);
         for (auto k : tg::range(4)) {
           const auto values = x.tiled({4, 4}).load(y.index(0), k);
           top = tg::maximum(top, values);
           least = tg::minimum(tg::min(values, 1, tg::keepdims), least);
         }
         y.store(top * least);
       }},
      {"a softmax in three passes",
       [](Output y, Input x, Input, Places) {
         const auto chunks = x.tiled({4, 4});
         auto top = tg::full<double>({4, 1}, -INFINITY), total = tg::zeros<double>({4, 1});
         for (auto j : tg::range(4)) top = tg::maximum(top, tg::max(chunks.load(y.index(0), j), 1, tg::keepdims));
         for (auto j : tg::range(4)) total += tg::sum(tg::exp(chunks.load(y.index(0), j) - top), 1, tg::keepdims);
         for (auto j : tg::range(4)) y.tiled({4, 4}).store(tg::exp(chunks.load(y.index(0), j) - top) / total, 0, j);
       },
       {11, 13},
       {4, tg::whole}},
      {"causal attention",
       [](Output y, Input x, Input w, Places) {
         const auto queries = w.load_like(y);
         auto top = tg::full<double>({4, 1}, -INFINITY), total = tg::zeros<double>({4, 1}),
              sum = tg::zeros<double>({4, 16});
         for (auto j : tg::range(y.index(0) + 1)) {
           const auto keys = x.tiled({4, 16}).load(j, 0);
           const auto is_seen = 4 * j + tg::iota({1, 4}, 1) <= y.offset(0) + tg::iota({4, 1}, 0);
           const auto scores = tg::where(is_seen, tg::mma(queries, tg::transpose(keys)), -INFINITY);
           const auto new_top = tg::maximum(top, tg::max(scores, 1, tg::keepdims));
           const auto shares = tg::exp2((scores - new_top) * 1.5), scale = tg::exp2((top - new_top) * 1.5);
           total = total * scale + tg::sum(shares, 1, tg::keepdims);
           sum = tg::mma(shares, keys, sum * scale);
           top = new_top;
         }
         y.store(sum / total);
       },
       {11, 13},
       {4, 16}},
      {"a band of rows",
       [](Output y, Input x, Input w, Places) {
         for (auto i : tg::range(y.tiled({1, 16}).tiles(0)))
           y.tiled({1, 16}).store(x.tiled({1, 16}).load(y.offset(0) + i, 0) * w.tiled({1, 16}).load(0, 0), i, 0);
       },
       {11, 13},
       {4, 16}},
      {"bounds from data",
       [](Output y, Input x, Input w, Places places) {
         auto sum = tg::zeros<double>({1, 4});
         for (auto i : tg::range(places.gather(y.index(0)))) sum += tg::sin(x.tiled({1, 4}).load(i, y.index(1)));
         y.store(sum * w.load_like(y));
       }},
      {"a matrix times its transpose",
       [](Output y, Input x, Input, Places) {
         auto sum = tg::zeros<double>({4, 4});
         const auto tiles = x.tiled({4, 2});
         for (auto k : tg::range(tiles.tiles(1)))
           sum = tg::mma(tiles.load(y.index(0), k), tg::transpose(tiles.load(y.index(1), k)), sum);
         y.store(sum);
       },
       {11, 11}},
      {"two matmuls of one operand",
       [](Output y, Input x, Input w, Places) {
         auto gate = tg::zeros<double>({4, 8}), up = gate;
         for (auto k : tg::range(x.tiled({4, 2}).tiles(1))) {
           const auto left = x.tiled({4, 2}).load(y.index(0), k);
           const auto right = w.tiled({2, 8}).load(k, y.index(1));
           gate = tg::mma(left, right, gate);
           up += tg::mma(left, right * right);
         }
         y.store(tg::sin(gate) * up);
       },
       {11, 13},
       {4, 8},
       {11, 11}},
      {"a while loop that only counts",
       [](Output y, Input x, Input, Places) {
         Position count = 0;
         tg::while_loop([&] { return count < y.index(0); }, [&] { count += 2; });
         y.store(x.load_like(y) * tg::cast<double>(count));
       }},
  };
  return cases;
}

tg::Launch launch_case(tg::Device device, const AccessCase& own) {
  const tg::Kernel kernel{"access", own.program};
  const Array<int> places(device, {11}, {3, 0, 10, 3, 7, 7, 1, 9, 3, 2, 5});
  return kernel(blank(device, own.output).partition(own.piece), random_tensor(device, own.x, 1),
                random_tensor(device, {11, 13}, 2, 0.25), places.view());
}

std::vector<std::string> remarks_on(const std::string& name) {
  const std::vector<AccessCase>& cases =
      std::ranges::count(loads(), name, &AccessCase::name) > 0 ? loads() : control_flow();
  return Differentiated(launch_case(tg::Device::check(), *std::ranges::find(cases, name, &AccessCase::name)))
      .backward()
      .remarks();
}

GRADIENT_SUITE(AccessGradients);

TEST_P(AccessGradients, OfLoadsStoresBranchesAndLoopsAgreeWithFiniteDifferences) {
  int count = 0;
  for (const std::vector<AccessCase>* cases : {&loads(), &control_flow()}) {
    for (const AccessCase& own : std::span(*cases).first(takes_all_cases() ? cases->size() : 1)) {
      SCOPED_TRACE(own.name);
      expect_right_gradients(Differentiated(launch_case(device(), own), {}, every_arrangement[count++ % 4]));
    }
  }
}

TEST(GradientRemarks, NameAtomicsAndTheSlowWays) {
  const auto in_this_file = [](const char* part) {
    return testing::Contains(testing::AllOf(HasSubstr("accesses_test.cpp:"), HasSubstr(part)));
  };
  EXPECT_THAT(remarks_on("rows by index"), in_this_file("argument 2 (In<f64, 2>) is added atomically"));
  EXPECT_THAT(remarks_on("a recurrence"), in_this_file("in quadratic time"));
  EXPECT_THAT(remarks_on("a gather that repeats"), in_this_file("added in turns"));
  EXPECT_THAT(remarks_on("windows under a reduction"), in_this_file("bytes of partial sums"));
  for (const char* name : {"a stencil that is not linear", "a label in each row", "a running sum", "extremes of a loop",
                           "a softmax in three passes"})
    EXPECT_THAT(remarks_on(name), testing::IsEmpty()) << name;
  EXPECT_THAT(remarks_on("causal attention"), testing::Not(in_this_file("in quadratic time")));
}

TEST(GradientAtomics, AreOnlyForIndicesThatDependOnData) {
  std::vector<std::string> with_atomics;
  for (const std::vector<AccessCase>* cases : {&loads(), &control_flow()}) {
    for (const AccessCase& own : *cases) {
      const Differentiated differentiated(launch_case(tg::Device::check(), own));
      const auto is_atomic = [](const tg::Launch& launch) { return launch.ir().find("Atomic<") != std::string::npos; };
      if (std::ranges::any_of(differentiated.backward().launches(), is_atomic)) with_atomics.push_back(own.name);
    }
  }
  EXPECT_THAT(with_atomics, ElementsAre("rows by index", "tiles by index"));
}

TEST_P(AccessGradients, PassThroughAtomicSumsSeveralOutputsAndPartialGrids) {
  if (!takes_all_cases()) GTEST_SKIP() << "the interpreters take it";
  const tg::Kernel sums{"sums", [](tg::Atomic<double, 1> total, Input x, tg::In<double, 0> scale) {
                          const auto tile = x.tiled({4, 4}).load(tg::program_id(0), tg::program_id(1));
                          total.tiled({4}).add(tg::sum(tg::exp(tile * scale.tiled({}).load()), 1), tg::program_id(0));
                        }};
  const auto x = random_tensor(device(), {11, 13}, 1);
  auto total = blank(device(), {11});
  expect_right_gradients(Differentiated(sums(total, x, random_tensor(device(), {}, 2)).grid({3, 4})));
  const tg::Kernel both{"both", [](Output y, Output z, Input in) {
                          y.store(tg::exp(shifted(in, y, 0, 1)) * in.load_like(y));
                          z.store(tg::sum(tg::exp(in.load_like(y))));
                        }};
  const tg::Launch launch =
      both(blank(device(), {11, 13}).partition({4, 4}), blank(device(), {3, 4}).partition({1, 1}), x);
  expect_right_gradients(Differentiated(launch));
  expect_right_gradients(Differentiated(launch.first_pieces({2, 3})));
}

}  // namespace
}  // namespace tests::gradients
