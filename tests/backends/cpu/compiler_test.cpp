// The CPU's compiler: how it is found, its cache, and its failures.
#include <poll.h>
#include <sys/stat.h>

#include <csignal>
#include <future>
#include <tegula/detail/interop.hpp>

#include "backends/cpu/fixture.hpp"
#include "fakes/surroundings.hpp"
#include "support/slow_notice.hpp"

namespace tests {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

class CpuCompiler : public testing::Test {
 protected:
  /// A device whose compiler is this shell script.
  tg::Device with_script(const std::string& body, int seconds = 60) const {
    write_script(body);
    return new_cpu({.compiler = script(), .compile_limit = std::chrono::seconds(seconds)}).device();
  }
  void write_script(const std::string& body) const {
    write_file(script(), "#!/bin/sh\n" + body + "\n");
    fs::permissions(script(), fs::perms::owner_all);
  }
  static std::string real_compiler() {
    return "exec " + cpu::Settings::from_environment().compiler.value().string() + " \"$@\"";
  }

  static Numbers doubled(tg::Device device, const std::string& name = "double") {
    const tg::Kernel kernel{name, [](tg::Out<float, 1> z) { z.store(z.load() * 2); }};
    const Array<float> z(device, {3}, {1, 2, 3});
    kernel(z.partition({4})).sync();
    return z.values();
  }

  fs::path script() const { return folder_.path() / "compiler"; }
  fs::path cache() const { return folder_.path() / "cache"; }

  ScratchFolder folder_;
  ScratchFolder temporaries_;
  ScopedVariable cache_variable_{"TEGULA_CACHE_DIR", cache()};
  ScopedVariable temporary_variable_{"TMPDIR", temporaries_.path()};
};

TEST_F(CpuCompiler, AFailureGivesItsOutputAndLeavesNothingBehind) {
  const std::map<std::string, std::string> troubles{
      {"echo no such option >&2; exit 3", "exited with status 3, and said:\nno such option"},
      {"kill -SEGV $$", "was ended by signal 11"},
      {"true", "produced nothing"},
      {"while [ \"$1\" != -o ]; do shift; done; echo rubbish >\"$2\"", "its library does not load"}};
  for (const auto& [body, trouble] : troubles) {
    const tg::Device device = with_script(body);
    EXPECT_THAT(error_of([&] { doubled(device); }), AllOf(HasSubstr("kernel \"double\""), HasSubstr(script()),
                                                          HasSubstr(cpu::Target::native().name()), HasSubstr(trouble)));
    EXPECT_THAT(names_in(cache()), IsEmpty());
    EXPECT_THAT(names_in(temporaries_.path()), IsEmpty());
  }
}

TEST_F(CpuCompiler, OneThatHangsIsEndedAndEveryWaiterWakes) {
  const tg::Device device = with_script("echo thinking; sleep 100", 1);
  const auto attempt = [&] { return error_of([&] { doubled(device); }); };
  auto other = std::async(std::launch::async, attempt);
  for (const std::string& error : {attempt(), other.get()})
    EXPECT_THAT(error, HasSubstr("did not finish within 1 s, and said:\nthinking"));
  EXPECT_THAT(names_in(cache()), IsEmpty());
}

TEST_F(CpuCompiler, NeitherItNorItsFilesOutliveTheProgram) {
  if (is_child()) {
    const ScopedVariable temporaries("TMPDIR", std::getenv("FOLDER"));
    std::signal(SIGINT, SIG_DFL);
    doubled(new_cpu({.compiler = std::getenv("COMPILER")}).device());
    return;
  }
  // What the compiler starts holds a pipe open for as long as it lives.
  const fs::path pipe = folder_.path() / "pipe", folder = folder_.path() / "a '$(folder)";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  fs::create_directory(folder);
  write_script("mktemp; (echo; sleep 20) >'" + pipe.string() + "'");
  for (const int signal : {SIGINT, SIGKILL}) {
    const Child child({{"COMPILER", script()}, {"FOLDER", folder}, {"TMPDIR", temporaries_.path()}});
    std::ifstream from_compiler(pipe);
    ASSERT_EQ(from_compiler.get(), '\n');
    ASSERT_THAT(names_in(folder), testing::SizeIs(1));
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    kill(child.id(), signal);
    waitpid(child.id(), nullptr, 0);
    EXPECT_EQ(from_compiler.get(), EOF);
    EXPECT_LT(std::chrono::steady_clock::now(), deadline) << "the compiler ran on";
    while (!fs::is_empty(folder) && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    EXPECT_THAT(names_in(folder), IsEmpty());
  }
}

TEST_F(CpuCompiler, TheHostProgramCanInterruptIt) {
  tg::detail::interop::set_interrupt_test([] { return true; });
  EXPECT_ERROR(doubled(with_script("sleep 20")), "was interrupted");
  tg::detail::interop::set_interrupt_test(nullptr);
  EXPECT_THAT(names_in(temporaries_.path()), IsEmpty());
}

TEST(SlowCompileNotice, ReachesOnlyATerminalAndOnlyInTime) {
  using namespace std::chrono_literals;
  using tg::detail::SlowCompileNotice;
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  if (terminal < 0 || unlockpt(terminal) != 0) GTEST_SKIP() << "no terminals here";
  const int screen = open(ptsname(terminal), O_WRONLY | O_NOCTTY), original = dup(STDERR_FILENO);
  dup2(screen, STDERR_FILENO);
  static_cast<void>(SlowCompileNotice("quick", "sm_90", 1h));
  std::string shown(200, '\0');
  {
    const SlowCompileNotice notice("slow", "sm_90", 0ms);
    pollfd wanted{terminal, POLLIN, 0};
    shown.resize(poll(&wanted, 1, 10'000) > 0 ? read(terminal, shown.data(), shown.size()) : 0);
  }
  dup2(original, STDERR_FILENO);
  for (const int descriptor : {terminal, screen, original}) close(descriptor);
  EXPECT_THAT(shown, testing::StartsWith("tegula: still compiling kernel \"slow\" for sm_90"));

  testing::internal::CaptureStderr();
  {
    const SlowCompileNotice notice("slow", "sm_90", 0ms);
    std::this_thread::sleep_for(5ms);
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(CpuCompiler, ALaterLaunchTriesAgain) {
  const tg::Device device = with_script("exit 1");
  EXPECT_ERROR(doubled(device), "exited with status 1");
  write_script(real_compiler());
  EXPECT_TRUE(agree(doubled(device), {2, 4, 6}));
}

TEST_F(CpuCompiler, APrivateCacheServesLaterDevicesUnlessItIsDamaged) {
  const auto compilations_of_a_new_device = [] {
    cpu::CpuBackend& backend = new_cpu(cpu::Settings::from_environment());
    EXPECT_TRUE(agree(doubled(backend.device()), {2, 4, 6}));
    return backend.compilations();
  };
  EXPECT_EQ(compilations_of_a_new_device(), 1);
  EXPECT_EQ(fs::status(cache()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(compilations_of_a_new_device(), 0);
  const fs::path entry = cache() / names_in(cache()).at(0);
  fs::resize_file(entry, fs::file_size(entry) - 1);
  EXPECT_EQ(compilations_of_a_new_device(), 1);
  EXPECT_THAT(names_in(temporaries_.path()), IsEmpty());
}

TEST_F(CpuCompiler, AKernelsNameReachesNeitherSourceNorCommand) {
  const fs::path log = folder_.path() / "log";
  const tg::Device device =
      with_script("for word; do echo \"$word\"; case $word in *.cpp) cat \"$word\";; esac; done >" + log.string() +
                  "\n" + real_compiler());
  EXPECT_TRUE(agree(doubled(device, "\"; $(marker) */\n#error marker"), {2, 4, 6}));
  EXPECT_THAT(contents_of(log), AllOf(HasSubstr("tegula_entry"), testing::Not(HasSubstr("marker"))));
}

TEST_F(CpuCompiler, WithoutOneKernelsAreInterpretedAfterOneWarning) {
  const ScopedVariable path("PATH", temporaries_.path());
  const ScopedVariable chosen("TEGULA_CXX", "");
  const tg::Device device = new_cpu(cpu::Settings::from_environment()).device();
  testing::internal::CaptureStderr();
  for (int launch = 0; launch < 2; ++launch) EXPECT_TRUE(agree(doubled(device), {2, 4, 6}));
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "tegula: kernels are interpreted, which is slow: there is no g++, clang++ or c++ on the PATH\n");
}

TEST(CpuSettings, ABadOneIsRefusedByName) {
  const auto error_with = [](const char* variable, const char* value) {
    const ScopedVariable setting(variable, value);
    return error_of([] { cpu::Settings::from_environment(); });
  };
  for (const char* count : {"0", "-1", "two", "4097"})
    EXPECT_THAT(error_with("TEGULA_CPU_THREADS", count), HasSubstr("must be a number of threads from 1 to 4096"));
  EXPECT_THAT(error_with("TEGULA_CXX_SECONDS", "0"), HasSubstr("TEGULA_CXX_SECONDS is \"0\""));
  EXPECT_THAT(error_with("TEGULA_CXX", "g++ -O3"), HasSubstr("TEGULA_CXX is \"g++ -O3\", which is not a program"));
  EXPECT_THAT(error_with("TEGULA_CPU_TARGET", "mmx"),
              HasSubstr("TEGULA_CPU_TARGET: \"mmx\" is not an instruction set"));
}

}  // namespace
}  // namespace tests
