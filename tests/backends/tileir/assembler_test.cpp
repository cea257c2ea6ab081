// The tileir device on a fake driver: how the assembler is found, how it may fail, and when the device is the best.
#include "backends/tileir/assembler.hpp"

#include <future>

#include "fakes/tileiras.hpp"
#include "support/subprocess.hpp"

namespace tests {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using tg::detail::tileir::Assembler;
using tg::detail::tileir::BytecodeVersion;

tg::Launch fill_with(float value, tg::Device device = tg::Device::tileir()) {
  static const tg::Kernel kernel{"fill", [](tg::Out<float, 1> z, tg::Const<float> x) { z.store(x.value()); }};
  return kernel(tg::Tensor<float>::zeros(device, {256}).partition({128}), value);
}

class Tileiras : public WithFakes {
 protected:
  static std::vector<std::string> cached() { return names_in(std::getenv("TEGULA_CACHE_DIR")); }
  /// The machine's own could not be hidden from a search.
  static bool is_in_the_default_toolkit() { return fs::exists("/usr/local/cuda/bin/tileiras"); }
};

TEST_F(Tileiras, WithoutItALaunchSaysHowToInstallIt) {
  if (is_in_the_default_toolkit()) GTEST_SKIP() << "/usr/local/cuda has one";
  if (passed_to_child({{"PATH", scratch()}, {"CUDA_HOME", ""}, {"CUDA_PATH", ""}})) return;
  EXPECT_THAT(error_of([] { fill_with(1).sync(); }),
              AllOf(HasSubstr("kernel \"fill\" for sm_90"), HasSubstr("was not found"), HasSubstr("pip install")));
  const ScopedVariable mistyped("TEGULA_TILEIRAS", scratch() / "absent");
  EXPECT_ERROR(fill_with(1).sync(), "absent\", which is not a program that can be run");
}

TEST_F(Tileiras, OneThatIsOldOrWillNotSayIsRefused) {
  if (passed_to_child()) return;
  const ScopedVariable old("TEGULA_TILEIRAS", write_tileiras(scratch() / "old", assembles, "13.2.51"));
  EXPECT_THAT(error_of([] { fill_with(1).sync(); }), AllOf(HasSubstr("13.2.51"), HasSubstr("is too old")));
  const ScopedVariable mute("TEGULA_TILEIRAS", write_tileiras(scratch() / "mute", assembles, "?"));
  EXPECT_ERROR(fill_with(1).sync(), "gave none when asked for its version");
  const ScopedVariable limit("TEGULA_TILEIRAS_SECONDS", "soon");
  EXPECT_ERROR(fill_with(1).sync(), "TEGULA_TILEIRAS_SECONDS is \"soon\"");
}

TEST_F(Tileiras, AFailureIsReportedAndNotCached) {
  if (passed_to_child()) return;
  const ScopedVariable chosen("TEGULA_TILEIRAS", write_tileiras(scratch()));
  const std::map<std::string, std::string> troubles{
      {"echo bad operand >&2; exit 3", "exited with status 3, and said:\nbad operand"},
      {"kill -SEGV $$", "was ended by signal 11"},
      {"true", "produced no cubin"},
      {"echo rubbish >\"$3\"", "produced no cubin"}};
  for (const auto& [body, trouble] : troubles) {
    write_tileiras(scratch(), body);
    EXPECT_THAT(error_of([] { fill_with(1).sync(); }),
                AllOf(HasSubstr("kernel \"fill\" for sm_90"), HasSubstr("tileiras 13.3.1"), HasSubstr(trouble)));
    EXPECT_THAT(cached(), IsEmpty());
  }
  write_tileiras(scratch());
  fill_with(1).sync();
  EXPECT_EQ(cached().size(), 1U);
}

TEST_F(Tileiras, OneThatHangsIsEndedAndEveryWaiterWakes) {
  if (passed_to_child({{"TEGULA_TILEIRAS_SECONDS", "1"}})) return;
  const ScopedVariable chosen("TEGULA_TILEIRAS", write_tileiras(scratch(), "sleep 100"));
  const auto attempt = [] { return error_of([] { fill_with(1).sync(); }); };
  auto other = std::async(std::launch::async, attempt);
  for (const std::string& error : {attempt(), other.get()}) EXPECT_THAT(error, HasSubstr("did not finish within 1 s"));
}

TEST_F(Tileiras, IsFoundInAToolkitOrAmongPythonsPackages) {
  if (is_in_the_default_toolkit()) GTEST_SKIP() << "/usr/local/cuda has one";
  if (!fs::exists("/usr/bin/python3") || fs::exists("/usr/bin/tileiras")) GTEST_SKIP() << "/usr/bin does not suit";
  if (passed_to_child({{"PATH", "/usr/bin"}, {"CUDA_PATH", ""}})) return;
  write_tileiras(scratch() / "new toolkit/bin");
  write_tileiras(scratch() / "old toolkit/bin", assembles, "13.1.80");
  // It must not be led to the old toolkit's ptxas.
  write_tileiras(scratch() / "packages/nvidia/cu13/bin", std::string("[ -z \"$CUDA_HOME\" ] && ") + assembles,
                 "13.4.1");
  const ScopedVariable packages("PYTHONPATH", scratch() / "packages");
  const ScopedVariable new_toolkit("CUDA_HOME", scratch() / "new toolkit");
  EXPECT_EQ(Assembler::get().bytecode_version(), BytecodeVersion::v13_3);
  const ScopedVariable old_toolkit("CUDA_HOME", scratch() / "old toolkit");
  EXPECT_EQ(Assembler::get().bytecode_version(), BytecodeVersion::v13_4);
  fill_with(1).sync();
}

TEST_F(Tileiras, IsBestOnlyOnACardWithTcgen05ThatItKnows) {
  for (const auto& [card, best] :
       {std::pair{"90", "cuda:0"}, {"100", "tileir:0"}, {"103", "cuda:0"}, {"120", "cuda:0"}}) {
    if (passed_to_child({{"FAKE_CUDA_CARDS", card}, {"EXPECTED", best}})) continue;
    const ScopedVariable chosen("TEGULA_TILEIRAS", write_tileiras(scratch()));
    EXPECT_EQ(tg::Device::best().name(), std::getenv("EXPECTED"));
    const ScopedVariable old("TEGULA_TILEIRAS", write_tileiras(scratch() / "old", assembles, "13.2.51"));
    EXPECT_EQ(tg::Device::best().name(), "cuda:0");
    return;
  }
}

TEST_F(Tileiras, NeedsADriverForCuda13) {
  if (passed_to_child({{"FAKE_CUDA_CARDS", "100"}, {"FAKE_CUDA_VERSION", "12080"}})) return;
  const ScopedVariable chosen("TEGULA_TILEIRAS", write_tileiras(scratch()));
  EXPECT_EQ(tg::Device::best().name(), "cuda:0");
  EXPECT_ERROR(tg::Device::named("tileir"), "cannot use tileir:0: the NVIDIA driver is for CUDA 12.8");
}

TEST_F(Tileiras, ALaunchIsCompiledForTheDeviceOfItsFirstTensor) {
  if (passed_to_child()) return;
  const ScopedVariable chosen("TEGULA_TILEIRAS", write_tileiras(scratch(), "echo asked; exit 1"));
  const tg::Kernel copy{"copy", [](tg::Out<int, 1> z, tg::In<int, 1> x) { z.store(x.load_like(z)); }};
  auto own = tg::Tensor<int>::zeros(tg::Device::cuda(), {4});
  auto other = tg::Tensor<int>::zeros(tg::Device::tileir(), {4});
  EXPECT_EQ(other.slice(0, 1, 2).device().name(), "tileir:0");
  copy(own.partition({4}), other).sync();
  EXPECT_ERROR(copy(other.partition({4}), own).sync(), "asked");
}

}  // namespace
}  // namespace tests
