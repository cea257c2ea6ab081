// What the lowering tells Tile IR, and what it refuses. The language's own tests check what the code computes.
#include "backends/generators/gpu_code.hpp"
#include "backends/tileir/assembler.hpp"
#include "backends/tileir/lowering/lower.hpp"
#include "examples/kernels.hpp"
#include "fakes/tileiras.hpp"
#include "runtime/launch/launch.hpp"
#include "simulator/device.hpp"
#include "simulator/simulator.hpp"

namespace tests {
namespace {

namespace tileir = tg::detail::tileir;
using testing::AllOf;
using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using tg::detail::cuda::Target;

const tg::Kernel accumulate{"accumulate",
                            [](tg::Out<float, 1> z, tg::In<float, 1> x) { z.store(z.load() + x.load_like(z)); }};

tg::Launch accumulate_from(i64 offset) {
  const auto x = tg::Tensor<float>::zeros(simulator::device(), {256 + offset});
  return accumulate(tg::Tensor<float>::zeros(x.device(), {256}).partition({128}), x.slice(0, offset, 256 + offset));
}

tileir::LoweredKernel lowered(const tg::Launch& launch, int sm = 90) {
  const tg::detail::PreparedLaunch prepared = tg::detail::prepare(launch);
  return tileir::lower(prepared.kernel->function(), prepared.specialization, Target{sm});
}

std::string listing(const tg::Launch& launch, int sm = 90) { return print(lowered(launch, sm).module); }

TEST(TileIr, OnlyAccessesToAWrittenTensorWaitForATokenAndWithoutItTheyRace) {
  const tg::Launch launch = accumulate_from(0);
  tileir::LoweredKernel kernel = lowered(launch);
  std::vector<tileir::Instruction*> waiting;
  int loads = 0;
  for (tileir::Instruction& instruction : kernel.module.body.instructions) {
    loads += instruction.code == tileir::Code::load_view_tko ? 1 : 0;
    const bool is_access =
        instruction.code == tileir::Code::load_view_tko || instruction.code == tileir::Code::store_view_tko;
    if (is_access && kernel.module.types[instruction.operands.back()] == tileir::Type::token())
      waiting.push_back(&instruction);
  }
  EXPECT_EQ(loads, 2);
  ASSERT_EQ(waiting.size(), 2U);

  std::vector<float> data(128);
  const auto address = reinterpret_cast<std::uintptr_t>(data.data());
  const auto simulate = [&] {
    simulator::Memory memory;
    memory.allow(address, address + 128 * sizeof(float), true);
    simulator::Elements arguments;
    for (const tileir::Input& input : kernel.inputs)
      arguments.push_back(input.kind == tileir::Input::Kind::address ? address : 128);
    simulator::simulate(kernel.module, arguments, 1, memory);
  };
  // One buffer stands for both tensors here, so the input's load, which has no token, races with the store.
  EXPECT_THAT(simulate, testing::ThrowsMessage<tg::InternalError>(HasSubstr("no token orders it")));
}

TEST(TileIr, AlignmentIsAssumedOnlyWhereItHolds) {
  EXPECT_THAT(listing(accumulate_from(0)), Not(ContainsRegex("ptr<f32>> = assume div_by [48] ")));
  EXPECT_THAT(listing(accumulate_from(2)),
              AllOf(HasSubstr("ptr<f32>> = assume div_by 16 "), HasSubstr("ptr<f32>> = assume div_by 8 ")));
}

TEST(TileIr, HintsReachTheModuleAndAreChecked) {
  const auto hinted = [](tg::TileIrHints hints) { return accumulate_from(0).with({.tileir = hints}); };
  const tg::Launch launch =
      hinted({.occupancy = 2, .cluster_blocks = 2, .worker_warps = 8, .latency = 3, .allow_tma = false});
  EXPECT_THAT(listing(launch), AllOf(HasSubstr("num_cta_in_cga=2 occupancy=2 num_worker_warps_per_cta=8"),
                                     HasSubstr("allow_tma=0 latency=3")));
  EXPECT_THAT(listing(launch, 80), Not(HasSubstr("num_cta_in_cga")));
  EXPECT_ERROR(hinted({.occupancy = 33}).sync(), "occupancy is 33");
  EXPECT_ERROR(hinted({.cluster_blocks = 3}).sync(), "cluster_blocks is 3");
  EXPECT_ERROR(hinted({.worker_warps = -4}).sync(), "worker_warps is -4");
  EXPECT_ERROR(hinted({.latency = 11}).sync(), "latency is 11");
}

TEST(TileIr, TmaIsForMatmulsOrForAGivenOccupancy) {
  const auto zeros = [] { return tg::Tensor<tg::bf16>::zeros(simulator::device(), {256, 256}); };
  const tg::Launch softmax = examples::softmax<tg::bf16>(zeros().partition({1, 256}), zeros());
  EXPECT_THAT(listing(softmax), HasSubstr("allow_tma=0"));
  EXPECT_THAT(listing(softmax.with({.tileir = {.occupancy = 4}})), Not(HasSubstr("allow_tma")));
  EXPECT_THAT(listing(examples::matmul<tg::bf16>(zeros().partition({128, 128}), zeros(), zeros(), 64)),
              Not(HasSubstr("allow_tma")));
}

TEST(TileIr, AnAccumulatorThatWouldSpillGetsEightWarps) {
  const auto matmul_of_width = [](i64 columns) {
    const auto zeros = [] { return tg::Tensor<tg::bf16>::zeros(simulator::device(), {256, 256}); };
    return examples::matmul<tg::bf16>(zeros().partition({128, columns}), zeros(), zeros(), 64);
  };
  EXPECT_THAT(listing(matmul_of_width(256)), HasSubstr("num_worker_warps_per_cta=8"));
  EXPECT_THAT(listing(matmul_of_width(256).with({.tileir = {.worker_warps = 4}})),
              HasSubstr("num_worker_warps_per_cta=4"));
  EXPECT_THAT(listing(matmul_of_width(256), 100), Not(HasSubstr("num_worker_warps")));
  EXPECT_THAT(listing(matmul_of_width(128)), Not(HasSubstr("num_worker_warps")));
}

TEST(TileIr, ATileThatIsTooLargeIsRefusedWithItsLine) {
  auto z = tg::Tensor<float>::zeros(simulator::device(), {65537});
  const auto x = tg::Tensor<float>::zeros(simulator::device(), {65537});
  EXPECT_THAT(error_of([&] { accumulate(z.partition({65537}), x).sync(); }),
              ContainsRegex("lowering_test.cpp:[0-9]+: .*is too large for sm_90"));
}

TEST(TileIr, ADumpHasTheListingTheBytecodeAndTheCubin) {
  const ScratchFolder scratch;
  const ScopedVariable assembler("TEGULA_TILEIRAS", write_tileiras(scratch.path()));
  const ScopedVariable cache("TEGULA_CACHE_MB", "0"), target("TEGULA_DUMP_TARGET", "sm_100");
  const ScopedVariable where("TEGULA_DUMP_DIR", scratch.path() / "dump");
  accumulate_from(0).sync();
  const std::vector<std::string> names = names_in(scratch.path() / "dump");
  ASSERT_THAT(names, testing::ElementsAre(EndsWith(".ir"), EndsWith(".sm_100.cubin"), EndsWith(".sm_100.tileir"),
                                          EndsWith(".sm_100.tileirbc")));
  EXPECT_THAT(contents_of(scratch.path() / "dump" / names[2]), ContainsRegex("addf .* // .*lowering_test.cpp:[0-9]+"));
}

// Our own kernels may start before the one ahead has ended, and Tile IR's take no part in that.
TEST(TileIr, KernelsAlternateWithOurOwnInAStreamAndInAGraph) {
  if (tg::Device::cuda_count() == 0 || !has_tileiras()) GTEST_SKIP() << "needs a GPU and tileiras";
  constexpr i64 count = 1 << 22;
  constexpr int rounds = 40;
  const tg::Kernel next{"next", [](tg::Out<int, 1> z, tg::In<int, 1> x) { z.store(x.load_like(z) + 1); }};
  auto own = tg::Tensor<int>::zeros(tg::Device::cuda(), {count});
  auto other = tg::Tensor<int>::zeros(tg::Device::tileir(), {count});
  const auto round = [&] { return next(other.partition({1024}), own).then(next(own.partition({1024}), other)); };
  tg::Operation<> all = round();
  for (int done = 1; done < rounds; ++done) all = all.then(round());
  all.sync();
  EXPECT_EQ(std::ranges::count(own.to_vector(), 2 * rounds), count);
  all.capture().replay().sync();
  EXPECT_EQ(std::ranges::count(own.to_vector(), 4 * rounds), count);
}

TEST(TileIr, TheAssemblerTakesBothVersionsOfTheBytecode) {
  if (!has_tileiras()) GTEST_SKIP() << "no tileiras";
  namespace tileir = tg::detail::tileir;
  auto c = tg::Tensor<tg::bf16>::zeros(simulator::device(), {64, 64});
  const auto a = tg::Tensor<tg::bf16>::zeros(simulator::device(), {64, 64});
  const tg::Kernel kernel{"rows", [](tg::Out<tg::bf16, 2> z, tg::In<tg::bf16, 2> x, tg::Scalar<int> row) {
                            const auto tiles = x.tiled({32, 32});
                            auto accumulator = tg::zeros<float>({32, 32});
                            for (auto k : tg::range(tiles.tiles(1)))
                              accumulator = tg::mma(tiles.load(z.index(0), k), tiles.load(k, z.index(1)), accumulator);
                            const auto picked = x.gather(tg::indices(row, tg::argmax(accumulator, 0)));
                            z.store(tg::cast<tg::bf16>(tg::exp(tg::cumsum(accumulator, 1))) + picked);
                          }};
  const tg::detail::PreparedLaunch prepared = tg::detail::prepare(kernel(c.partition({32, 32}), a, 0));
  const tileir::LoweredKernel lowered = tileir::lower(prepared.kernel->function(), prepared.specialization, Target{90});
  const tileir::Assembler& assembler = tileir::Assembler::get();
  for (const auto version : {tileir::BytecodeVersion::v13_3, assembler.bytecode_version()})
    EXPECT_THAT(assembler.assemble(write_bytecode(lowered.module, version), "sm_90"), testing::StartsWith("\177ELF"));
}

TEST(TileIr, TheAssemblerTakesAnyNameFileAndLabel) {
  if (!has_tileiras()) GTEST_SKIP() << "no tileiras";
  static constexpr const char* awkward = "a\"*/\n.entry %s %n \xff\xc3\xa9\\";
  const tg::Kernel kernel{awkward,
                          [](tg::Out<float, 1> z) {
                            tg::print(awkward, z.load(), {awkward, 7});
                          },
                          {awkward, 3}};
  const tg::Launch launch = kernel(tg::Tensor<float>::zeros(simulator::device(), {2}).partition({2}));
  const tg::detail::PreparedLaunch prepared = tg::detail::prepare(launch);
  EXPECT_THAT(compile_for_gpu(prepared.kernel->function(), prepared.specialization, Target{90}).cubin,
              testing::StartsWith("\177ELF"));
}

}  // namespace
}  // namespace tests
