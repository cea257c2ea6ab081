// Choosing a device, and what the compiler writes out for people.
#include "fakes/surroundings.hpp"

namespace tests {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

const tg::Kernel fill_piece{"fill", [](tg::Out<float, 1> z) { z.store(1.0f); }};

tg::Partition<float> pieces_of(i64 extent) {
  return tg::Tensor<float>::zeros(tg::Device::check(), {256}).partition({extent});
}

TEST(Devices, CpuAndCheckAreFoundByName) {
  EXPECT_TRUE(tg::Device::named("check") == tg::Device::check());
  EXPECT_TRUE(tg::Device::named("cpu") == tg::Device::cpu());
  EXPECT_EQ(tg::Device::check().name(), "check");
  EXPECT_FALSE(tg::Device::check().is_gpu());
}

TEST(Devices, AnUnknownNameListsTheKnownOnes) {
  for (const std::string name :
       {"", "gpu", "CUDA", "cuda:", "cuda:-1", "cuda:+0", "cuda:0x", "cuda: 0", "cuda:4294967296", "check:0"}) {
    EXPECT_ERROR(tg::Device::named(name),
                 '"' + name + "\" is not a device; use cuda, cuda:N, tileir, tileir:N, vulkan, vulkan:N, cpu or check");
  }
  EXPECT_ERROR(tg::Device::named("tileir:x"), "is not a device");
}

TEST(Devices, TheEnvironmentOverridesTheBest) {
  const ScopedVariable chosen("TEGULA_DEVICE", "check");
  EXPECT_TRUE(tg::Device::best() == tg::Device::check());
  const ScopedVariable mistyped("TEGULA_DEVICE", "cdua");
  EXPECT_ERROR(tg::Device::best(), "TEGULA_DEVICE: \"cdua\" is not a device");
  const ScopedVariable absent("TEGULA_DEVICE", "cuda:999");
  EXPECT_ERROR(tg::Device::best(), "TEGULA_DEVICE: cannot use cuda:999");
}

TEST(Targets, OnlySupportedArchitecturesAreTaken) {
  const tg::Launch launch = fill_piece(pieces_of(128));
  EXPECT_EQ(launch.cuda_source("sm_90a"), launch.cuda_source("sm_90"));
  EXPECT_ERROR(launch.cuda_source("sm_75"), "target sm_75 is not supported");
  for (const char* name : {"", "90", "sm_", "sm_90b", "sm_-90", "sm_4294967386"}) {
    EXPECT_ERROR(launch.cuda_source(name), "is not a CUDA target; name one as in \"sm_90\"");
  }
}

class Dump : public testing::Test {
 protected:
  ScratchFolder scratch_;
  fs::path folder_ = scratch_.path() / "new" / "dump";
  ScopedVariable where_{"TEGULA_DUMP_DIR", folder_};
  ScopedVariable no_target_{"TEGULA_DUMP_TARGET", ""};
};

TEST_F(Dump, EachTraceOnTheCpuLeavesItsIr) {
  const tg::Launch launch = fill_piece(pieces_of(128));
  launch.sync();
  launch.sync();
  ASSERT_THAT(names_in(folder_), ElementsAre(AllOf(StartsWith("fill-"), EndsWith(".ir"))));
  EXPECT_EQ(contents_of(folder_ / names_in(folder_)[0]), launch.ir());
  fill_piece(pieces_of(64)).sync();
  EXPECT_EQ(names_in(folder_).size(), 2U);
}

TEST_F(Dump, ATargetAddsSourceCubinAndResourcesWithoutAGpu) {
  if (!has_nvrtc()) GTEST_SKIP() << "no NVRTC";
  const ScopedVariable target("TEGULA_DUMP_TARGET", "sm_80");
  const tg::Launch launch = fill_piece(pieces_of(128));
  launch.sync();
  const std::vector<std::string> names = names_in(folder_);
  ASSERT_THAT(names, ElementsAre(EndsWith(".ir"), EndsWith(".sm_80.cu"), EndsWith(".sm_80.cubin"),
                                 EndsWith(".sm_80.passes"), EndsWith(".sm_80.txt")));
  EXPECT_EQ(contents_of(folder_ / names[1]), launch.cuda_source("sm_80"));
  EXPECT_THAT(contents_of(folder_ / names[2]), StartsWith("\177ELF"));
  EXPECT_THAT(contents_of(folder_ / names[3]), HasSubstr("// After assign_layouts"));
  EXPECT_THAT(contents_of(folder_ / names[4]),
              HasSubstr("\nregisters " + std::to_string(launch.cuda_resources("sm_80").registers) + "\n"));
}

TEST_F(Dump, ABadTargetOrFolderIsAnError) {
  const ScopedVariable target("TEGULA_DUMP_TARGET", "hopper");
  EXPECT_ERROR(fill_piece(pieces_of(128)).sync(), "\"hopper\" is not a CUDA target");
  write_file(scratch_.path() / "file", "");
  const ScopedVariable beneath_a_file("TEGULA_DUMP_DIR", scratch_.path() / "file" / "dump");
  EXPECT_ERROR(fill_piece(pieces_of(128)).sync(), "TEGULA_DUMP_DIR: cannot write");
}

TEST_F(Dump, AKernelsNameCannotLeadOutOfTheFolder) {
  const tg::Kernel kernel{"../up", [](tg::Out<float, 1> z) { z.store(1.0f); }};
  kernel(pieces_of(128)).sync();
  EXPECT_THAT(names_in(folder_), ElementsAre(StartsWith("___up-")));
  EXPECT_THAT(names_in(folder_.parent_path()), ElementsAre("dump"));
}

/// It tries to end a string, a comment and a line, to join two lines, and to pass for a format or a trigraph.
constexpr const char* hostile = "a\"*/\n#error broke out\r#error broke out\n{} %s ?\?/ \xff\xc3\xa9\\";

tg::Launch launch_named(const std::string& name, const char* file) {
  const tg::Kernel kernel{name,
                          [](tg::Out<float, 1> z, tg::Scalar<int> at, tg::Const<bool> hostile_file) {
                            const tg::SourceLocation where{hostile_file ? hostile : "plain.cpp", 7};
                            z.tiled({64}).store(tg::exp(z.tiled({64}).load(at, where), where), 0, where);
                          },
                          {file, 3}};
  return kernel(pieces_of(128), 2, std::string_view(file) == hostile);
}

TEST(HostileText, StaysTextInTheSource) {
  const std::string by_name = launch_named(hostile, "plain.cpp").cuda_source("sm_90");
  EXPECT_THAT(by_name, HasSubstr(R"("a\042*/\012#error broke out\015)"));
  for (const std::string& source : {by_name, launch_named("plain", hostile).cuda_source("sm_90")}) {
    EXPECT_THAT(source, HasSubstr("error broke out"));
    for (const char* raw : {"\n#error broke", "\r", "?\?/", "\xff"}) EXPECT_THAT(source, Not(HasSubstr(raw)));
  }
}

TEST(HostileText, AnyKernelNameCompiles) {
  if (!has_nvrtc()) GTEST_SKIP() << "no NVRTC";
  for (const std::string& name : {std::string(hostile), std::string(), std::string(5000, '9') + '\0' + "tail"}) {
    EXPECT_GT(launch_named(name, "plain.cpp").cuda_resources("sm_90").registers, 0);
  }
}

// NVRTC copies a file's name into the PTX, where even an escaped quote ends the string.
TEST(HostileText, AnyFileNameCompiles) {
  if (!has_nvrtc()) GTEST_SKIP() << "no NVRTC";
  for (const char* file :
       {"", "a b.cpp", "/home/zo\xc3\xab/a.cpp", "C:\\new\\", "a/", "a\"b.cpp", "a\nb.cpp", hostile}) {
    EXPECT_NO_THROW(launch_named("plain", file).cuda_resources("sm_90")) << testing::PrintToString(file);
  }
}

TEST(HostileText, IsQuotedInErrors) {
  EXPECT_ERROR(launch_named("{} \"%s\"\n", "plain.cpp").sync(), R"(plain.cpp:7: kernel "{} \042%s\042\012" failed)");
}

}  // namespace
}  // namespace tests
