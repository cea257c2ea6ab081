// Each pass on the block IR: what goes in, and what comes out.
#include <random>

#include "support/integers.hpp"
#include "tests/gpu/fixture.hpp"

namespace tests {
namespace {

using Matrix = tg::In<bf16, 2>;
using Result = tg::Out<float, 2>;

tg::Launch launch_of(void (*body)(Result, Matrix), const tg::Shape& piece = {128, 128}) {
  return tg::Kernel("body", body)(zeros<float>({piece[0] * 2, piece[1] * 2}).partition(piece), zeros({512, 512}));
}

tg::Tile<bf16, 2> left(const Result& c, const Matrix& a, const tg::Scalar<i64>& k) {
  return a.tiled({c.tile_extent(0), 64}).load(c.index(0), k);
}
tg::Tile<bf16, 2> right(const Result& c, const Matrix& a, const tg::Scalar<i64>& k) {
  return a.tiled({64, c.tile_extent(1)}).load(k, c.index(1));
}

TEST(Canonicalise, AGatherOfABoxBecomesALoad) {
  const tg::Launch launch = launch_of([](Result c, Matrix a) {
    const auto rows = c.offset(0) + tg::iota({128, 1}, 0), columns = tg::iota({1, 128}, 1);
    c.store(tg::cast<float>(a.gather(tg::indices(rows, columns), (rows < a.extent(0)) & (columns < a.extent(1)))));
  });
  EXPECT_EQ(outline(launch.ir(), {"gather", "load"}), "gather");
  EXPECT_EQ(outline(gpu_ir_after("canonicalise", launch), {"gather", "load"}), "load");
}

TEST(Canonicalise, ASumOfAMatmulBecomesItsAccumulatorAndAnyOtherProductAnFma) {
  const tg::Launch launch = launch_of([](Result c, Matrix a) {
    const auto old = c.load();
    c.store(old * old + (old + tg::mma(left(c, a, 0), right(c, a, 0))));
  });
  EXPECT_THAT(outline(launch.ir(), {"add", "fma"}), "add add");
  EXPECT_EQ(outline(gpu_ir_after("canonicalise", launch), {"mma", "add", "multiply", "fma"}), "mma fma");
}

TEST(Canonicalise, ABatchOfLargeMatmulsBecomesALoopUnlessItsMembersMix) {
  const tg::Kernel batched{"batched", [](tg::Out<float, 3> c, tg::In<bf16, 3> a, tg::Const<int> axis) {
                             const auto squares = tg::mma(a.load_like(c), a.load_like(c));
                             c.store(squares - tg::max(squares, axis.value(), tg::keepdims));
                           }};
  const auto steps = [&](const tg::Shape& shape, int axis) {
    const tg::Launch launch = batched(zeros<float>(shape).partition(shape), zeros(shape), axis);
    return outline(gpu_ir_after("canonicalise", launch), {"loop", "mma"});
  };
  EXPECT_EQ(steps({2, 128, 128}, 2), "loop mma");
  EXPECT_EQ(steps({2, 128, 128}, 0), "mma");
  EXPECT_EQ(steps({2, 64, 64}, 2), "mma");
}

TEST(PlanMatmuls, TheTargetGivesTheInstructionAndAComputedOperandChangesSides) {
  EXPECT_THAT(gpu_ir_after("plan_matmuls", square_matmul({128, 256})),
              AllOf(HasSubstr("of 256 threads"), HasSubstr("by warpgroup "), Not(HasSubstr("swapped"))));
  EXPECT_THAT(gpu_ir_after("plan_matmuls",
                           launch_of([](Result c, Matrix a) { c.store(tg::mma(left(c, a, 0), right(c, a, 0) * 2)); })),
              HasSubstr("by warpgroup swapped"));
  EXPECT_THAT(gpu_ir_after("plan_matmuls", square_matmul({128, 128}), "sm_80"), HasSubstr("by warp "));
}

TEST(PlanMatmuls, ABatchAndAWidthPastTheInstructionsStayOnTensorCores) {
  EXPECT_THAT(gpu_ir_after("plan_matmuls", square_matmul({64, 320})), HasSubstr("by warpgroup"));
  const tg::Kernel batched{
      "batched", [](tg::Out<float, 3> c, tg::In<bf16, 3> a) { c.store(tg::mma(a.load_like(c), a.load_like(c))); }};
  EXPECT_THAT(
      gpu_ir_after("plan_matmuls", batched(zeros<float>({2, 64, 64}).partition({2, 64, 64}), zeros({2, 64, 64}))),
      HasSubstr("by warpgroup"));
}

TEST(StageLoads, EveryLoadInAMatmulsLoopBecomesACopy) {
  const tg::Launch launch = launch_of([](Result c, Matrix a) {
    auto sum = tg::zeros<float>(c.tile_shape());
    for (auto k : tg::range(8)) sum = tg::mma(left(c, a, k) * 2, right(c, a, k), sum);
    c.store(sum);
  });
  const std::vector<std::string> steps{"acquire", "copy", "commit", "wait", "read", "mma", "release"};
  EXPECT_EQ(outline(gpu_ir_after("plan_matmuls", launch), steps), "mma");
  EXPECT_THAT(outline(gpu_ir_after("stage_loads", launch), steps),
              ContainsRegex("^acquire copy.* commit.* wait.* read.* mma release$"));
}

TEST(CountStages, PipelinesTakeWhatSharedMemoryThereIsUnlessToldOtherwise) {
  EXPECT_THAT(gpu_ir_after("count_stages", square_matmul({128, 256})), HasSubstr("pipeline0: 4 stages"));
  EXPECT_THAT(gpu_ir_after("count_stages", square_matmul({128, 256}), "sm_86"), HasSubstr("pipeline0: 2 stages"));
  EXPECT_THAT(gpu_ir_after("count_stages", square_matmul({128, 256}, {.stages = 3})), HasSubstr("pipeline0: 3 stages"));
}

TEST(SpecialiseWarps, AProducerTakesTheCopiesUnlessItIsSwitchedOff) {
  const std::vector<std::string> steps{"producer", "copy", "mma"};
  EXPECT_EQ(outline(gpu_ir_after("specialise_warps", square_matmul({128, 128})), steps), "mma producer copy copy");
  EXPECT_EQ(outline(gpu_ir_after("specialise_warps", square_matmul({128, 128}, {.producer_warps = false})), steps),
            "copy copy mma");
}

TEST(SchedulePrograms, UnequalProgramsAreFoldedOrLeftToTheHardware) {
  const auto schedule_of = [](const tg::Launch& launch) {
    return outline(gpu_ir_after("schedule_programs", launch), {"banded", "folded", "persistent"});
  };
  EXPECT_EQ(schedule_of(square_matmul({128, 128})), "banded persistent");
  EXPECT_EQ(schedule_of(launch_of([](Result c, Matrix a) {
              auto sum = tg::zeros<float>(c.tile_shape());
              for (auto k : tg::range(c.index(0) + 1)) sum = tg::mma(left(c, a, k), right(c, a, k), sum);
              c.store(sum);
            })),
            "folded persistent");
  EXPECT_EQ(schedule_of(launch_of([](Result c, Matrix a) {
              auto sum = tg::zeros<float>(c.tile_shape());
              for (auto k : tg::range(tg::cast<i64>(a.gather(tg::indices(0, c.index(0))))))
                sum = tg::mma(left(c, a, k), right(c, a, k), sum);
              c.store(sum);
            })),
            "banded");
}

TEST(PipelineLoops, WithoutProducersTheFirstCopiesGoBeforeTheLoop) {
  const std::vector<std::string> steps{"loop", "branch", "copy", "mma"};
  EXPECT_EQ(outline(gpu_ir_after("specialise_warps", square_matmul({128, 128}), "sm_80"), steps), "loop copy copy mma");
  EXPECT_EQ(outline(gpu_ir_after("pipeline_loops", square_matmul({128, 128}), "sm_80"), steps),
            "loop copy copy loop branch copy copy mma");
}

void sum_rows(Result c, Matrix a) {
  const auto tiles = a.tiled({c.tile_extent(0), 128});
  auto total = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(tiles.tiles(1)))
    total += tg::sum(tg::cast<float>(tiles.load(c.index(0), k)), 1, tg::keepdims);
  c.store(total);
}

TEST(StageLoads, ALoopThatReducesIsPipelinedToo) {
  const std::vector<std::string> steps{"loop", "copy", "read"};
  EXPECT_EQ(outline(gpu_ir_after("plan_matmuls", launch_of(sum_rows, {4, 1})), steps), "loop");
  EXPECT_EQ(outline(gpu_ir_after("stage_loads", launch_of(sum_rows, {4, 1})), steps), "loop copy read");
}

TEST(PrefetchIntoRegisters, AMatmulsScaleIsLoadedAnIterationAhead) {
  const tg::Launch launch = launch_of([](Result c, Matrix a) {
    auto sum = tg::zeros<float>(c.tile_shape());
    for (auto k : tg::range(8)) {
      const auto scale = tg::cast<float>(a.gather(tg::indices(0, k)));
      sum += tg::mma(left(c, a, k), right(c, a, k)) * scale;
    }
    c.store(sum);
  });
  const std::vector<std::string> steps{"loop", "gather", "mma"};
  EXPECT_EQ(outline(gpu_ir_after("pipeline_loops", launch), steps), "loop gather mma loop");
  EXPECT_EQ(outline(gpu_ir_after("prefetch_into_registers", launch), steps), "gather loop gather mma loop");
}

TEST(DeferReductions, ThreadsMeetOnlyAfterTheLoop) {
  const std::vector<std::string> steps{"accumulate", "reduce", "yield"};
  EXPECT_EQ(outline(gpu_ir_after("assign_layouts", launch_of(sum_rows, {4, 1})), steps), "reduce yield");
  EXPECT_EQ(outline(gpu_ir_after("defer_reductions", launch_of(sum_rows, {4, 1})), steps), "accumulate yield reduce");
}

TEST(FormClusters, OnlyTheTileThatBothProgramsNeedIsShared) {
  EXPECT_EQ(outline(gpu_ir_after("form_clusters", square_matmul({128, 128})), {"multicast"}), "");
  EXPECT_EQ(outline(gpu_ir_after("form_clusters", square_matmul({128, 128}, {.clustered = true})), {"multicast"}),
            "multicast");
}

TEST(PrefetchLaterPrograms, OnlyALongRowThatIsTheProgramsOwnIsFetched) {
  const tg::Kernel weigh{"weigh", [](Result y, Matrix x) {
                           const auto row = tg::cast<float>(x.load_like(y) * x.tiled(y.tile_shape()).load(0, 0));
                           y.store(row - tg::sum(row));
                         }};
  const auto steps = [&](i64 columns, const char* target = "sm_90") {
    const tg::Launch launch = weigh(zeros<float>({4, columns}).partition({1, columns}), zeros({4, columns}));
    return gpu_ir_after("prefetch_later_programs", launch, target);
  };
  EXPECT_THAT(steps(16384), HasSubstr("later_program 16384"));
  EXPECT_THAT(steps(8192), Not(HasSubstr("later_program ")));
  EXPECT_THAT(steps(16384, "sm_80"), Not(HasSubstr("later_program ")));
}

TEST(PrefetchLaterPrograms, RowsThatAreOnlySummedAreNotFetched) {
  const tg::Kernel project{"project", [](Result y, Matrix x, Matrix vector) {
                             const auto rows = tg::cast<float>(x.tiled({2, 8192}).load(y.index(0), 0));
                             const auto v = tg::cast<float>(vector.tiled({1, 8192}).load(0, 0));
                             y.store(tg::sum(rows * (v / tg::sum(v)), 1, tg::keepdims));
                           }};
  const tg::Launch launch = project(zeros<float>({8, 1}).partition({2, 1}), zeros({8, 8192}), zeros({1, 8192}));
  EXPECT_THAT(gpu_ir_after("prefetch_later_programs", launch), Not(HasSubstr("later_program ")));
}

TEST(EvictLastReads, OnlyTheSecondPassOverAProgramsOwnRowStreams) {
  const tg::Kernel twice{"twice", [](Result y, Matrix x, tg::Const<bool> is_own) {
                           const auto chunks = x.tiled({1, 8192}, 0);
                           const tg::Scalar<i64> row = is_own ? y.index(0) : tg::Scalar<i64>(0);
                           auto total = tg::zeros<float>({1, 8192});
                           for (auto k : tg::range(chunks.tiles(1))) total += tg::cast<float>(chunks.load(row, k));
                           for (auto k : tg::range(chunks.tiles(1))) total *= tg::cast<float>(chunks.load(row, k));
                           y.store(total);
                         }};
  const auto steps = [&](bool is_own) {
    const tg::Launch launch = twice(zeros<float>({4, 8192}).partition({1, 8192}), zeros({4, 40000}), is_own);
    return outline(gpu_ir_after("evict_last_reads", launch), {"loop", "streaming"});
  };
  EXPECT_EQ(steps(true), "loop loop streaming");
  EXPECT_EQ(steps(false), "loop loop");
}

TEST(AssignLayouts, AVectorIsConvertedIfEachLaneWouldLoadALineOfIt) {
  const tg::Kernel weigh{
      "weigh", [](tg::Out<float, 1> y, tg::In<std::uint8_t, 2> bytes, tg::In<float, 1> x, tg::Const<i64> each) {
        const auto row = tg::reshape(bytes.tiled({8, 2048}).load(y.index(0), 0), {8, 2048, 1});
        const auto inputs = tg::reshape(x.tiled({2048 * each}).load(0), {1, 2048, each.value()});
        y.store(tg::sum(tg::cast<float>(row) * tg::sum(inputs, 2, tg::keepdims), {1, 2}));
      }};
  const auto conversions = [&](i64 each) {
    const tg::Launch launch =
        weigh(zeros<float>({16}).partition({8}), zeros<std::uint8_t>({16, 2048}), zeros<float>({2048 * each}), each);
    return outline(gpu_ir_after("assign_layouts", launch), {"convert"});
  };
  EXPECT_EQ(conversions(1), "");
  EXPECT_EQ(conversions(2), "convert");
}

TEST(AssignLayouts, OnlyATileThatIsWantedBothWaysIsConverted) {
  const auto conversions = [](void (*body)(Result, Matrix)) {
    return outline(gpu_ir_after("assign_layouts", launch_of(body, {64, 64})), {"convert"});
  };
  EXPECT_EQ(conversions([](Result c, Matrix) {
              const auto positions = tg::iota<float>({64, 64}, 0);
              c.store(c.load() + positions + tg::transpose(positions));
            }),
            "");
  EXPECT_EQ(conversions([](Result c, Matrix) { c.store(tg::transpose(c.load())); }), "convert");
}

TEST(OverlapMatmuls, OneIsStillInFlightWhenTheNextIterationIssuesItsOwn) {
  const std::vector<std::string> steps{"mma", "await", "release", "hold", "release_held", "yield"};
  EXPECT_EQ(outline(gpu_ir_after("assign_layouts", square_matmul({128, 128})), steps), "mma release yield");
  EXPECT_EQ(outline(gpu_ir_after("overlap_matmuls", square_matmul({128, 128})), steps),
            "mma await release_held hold yield await release_held");
}

TEST(OverlapMatmuls, AComputedOperandGetsASecondSetOfRegisters) {
  const tg::Launch launch = launch_of([](Result c, Matrix a) {
    auto sum = tg::zeros<float>(c.tile_shape());
    for (auto k : tg::range(8)) sum = tg::mma(left(c, a, k) * 2, right(c, a, k), sum);
    c.store(sum);
  });
  EXPECT_EQ(outline(gpu_ir_after("overlap_matmuls", launch), {"unrolled", "mma", "hold"}), "unrolled mma hold");
}

TEST(OverlapMatmuls, NoneRunsIntoAnIterationWhoseOwnWouldLeaveNoRegisters) {
  const tg::Kernel kernel{"two_chains", [](Result c, Result d, Matrix a, tg::Const<i64> block) {
                            auto first = tg::zeros<float>(c.tile_shape()), second = first;
                            for (auto k : tg::range(512 / block)) {
                              const auto walked = a.tiled({block, 128}).load(k, 0);
                              const auto p = tg::mma(a.tiled({128, 128}).load(0, 0), tg::transpose(walked));
                              const auto q = tg::mma(a.tiled({128, 128}).load(1, 0), tg::transpose(walked));
                              first = tg::mma(tg::cast<bf16>(p), walked, first);
                              second = tg::mma(tg::cast<bf16>(q), walked, second);
                            }
                            c.store(first), d.store(second);
                          }};
  const auto holds_of = [&](i64 block) {
    const auto piece = [] { return zeros<float>({128, 128}).partition({128, 128}); };
    return outline(gpu_ir_after("overlap_matmuls", kernel(piece(), piece(), zeros({512, 512}), block)), {"hold"});
  };
  EXPECT_EQ(holds_of(32), "hold");
  EXPECT_EQ(holds_of(64), "");
}

TEST(StaggerWarpgroups, AttentionPingPongsAndALargeMatmulPauses) {
  const std::vector<std::string> steps{"mma", "take_turn", "pass_turn", "pause", "resume"};
  const auto x = zeros({2, 512, 128});
  EXPECT_EQ(
      outline(gpu_ir_after("stagger_warpgroups",
                           examples::attention<bf16>(zeros({2, 512, 128}).partition({1, 128, 128}), x, x, x, 128)),
              steps),
      "take_turn mma pass_turn take_turn mma pass_turn");
  EXPECT_EQ(outline(gpu_ir_after("stagger_warpgroups", square_matmul({128, 256})), steps), "pause mma resume");
}

TEST(Remarks, ALineThatLoadsInTwoPlacesShowsItsPipeline) {
  if (!has_nvrtc()) GTEST_SKIP() << "no NVRTC";
  const tg::Launch launch = launch_of([](Result c, Matrix a) {
    auto sums = tg::zeros<float>(c.tile_shape());
    for (auto k : tg::range(8)) sums = tg::mma(left(c, a, k), right(c, a, k), sums);
    c.store(sums + tg::sum(tg::cast<float>(left(c, a, 0))));
  });
  EXPECT_THAT(launch.explain("sm_90"), AllOf(HasSubstr("bf16[128, 64], argument 2: bulk copies to a pipeline"),
                                             HasSubstr("bf16[128, 64], argument 2: 16 bytes at a time")));
}

TEST(InsertBarriers, ReductionsThatDoNotDependOnEachOtherShareOne) {
  const tg::Launch launch = launch_of(
      [](Result c, Matrix) {
        const auto x = c.load();
        c.store(x * tg::sum(x) + tg::max(x));
      },
      {32, 128});
  EXPECT_EQ(outline(gpu_ir_after("batch_exchanges", launch), {"barrier"}), "");
  EXPECT_THAT(outline(gpu_ir_after("insert_barriers", launch), {"store_shared", "barrier"}),
              HasSubstr("store_shared store_shared barrier"));
}

TEST(OrderComputations, EachGroupOfDivisionsComesBeforeTheNextOnesOperands) {
  const tg::Launch launch = launch_of(
      [](Result c, Matrix a) {
        const auto x = tg::mma(left(c, a, 0), right(c, a, 0));
        c.store(x / (1 + tg::exp(-x)));
      },
      {128, 256});
  const std::string steps = outline(gpu_ir_after("order_computations", launch), {"exp", "divide_group"});
  EXPECT_THAT(steps, testing::MatchesRegex("((exp ){8}divide_group ?){16}"));
}

TEST(CopyNarrowedAccumulators, OnlyThoseThatAreNarrowedOneAtATimeAreCopied) {
  const auto additions = [](const tg::Shape& tile) {
    const auto count = [&](const char* pass) {
      return std::ranges::count(outline(gpu_ir_after(pass, square_matmul(tile)), {"add"}), 'a');
    };
    return count("copy_narrowed_accumulators") - count("copy_invariant_operands");
  };
  EXPECT_EQ(additions({8, 32}), 4);
  EXPECT_EQ(additions({128, 128}), 0);
}

TEST(Reciprocal, GivesExactQuotientsAtTheEndsOfItsRange) {
  std::mt19937 engine(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const i64 divisor = trial < 93 ? std::min<i64>((i64{2} << (trial / 3)) + trial % 3 - 1, INT32_MAX)
                                   : std::max(static_cast<i64>(engine() >> (1 + trial % 31)), i64{1});
    const auto [multiplier, shift] = tg::detail::Reciprocal::of(divisor);
    const i64 last = INT32_MAX / divisor * divisor;
    for (const i64 number : {i64{0}, divisor - 1, divisor, last - 1, last, i64{INT32_MAX}})
      ASSERT_EQ(number * multiplier >> shift, number / divisor) << number << " / " << divisor;
  }
}

}  // namespace
}  // namespace tests
