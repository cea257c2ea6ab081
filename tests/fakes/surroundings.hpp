// A test's own environment: a scratch folder, environment variables, and a new process.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>

#include "harness/harness.hpp"

namespace tests {

namespace fs = std::filesystem;

inline std::string contents_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline void write_file(const fs::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

/// Sorted, and empty if there is no such folder.
inline std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = fs::temp_directory_path() / "tegula-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
    path_ = pattern;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

/// Sets an environment variable until the end of the scope. Tegula takes an empty one as unset.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

using Variables = std::map<std::string, std::string>;

inline fs::path test_executable() { return fs::read_symlink("/proc/self/exe"); }

/// What the parent asked of this process; empty in the parent itself.
inline std::string child_role() {
  const char* role = std::getenv("TEGULA_TEST_ROLE");
  return role != nullptr ? role : "";
}
inline bool is_child() { return !child_role().empty(); }

/// The current test, run again in a new process: the driver, NVRTC and compiled code last as long as a process does.
class Child {
 public:
  explicit Child(Variables variables, const std::string& role = "child") {
    variables["TEGULA_TEST_ROLE"] = role;
    std::vector<std::string> settings;
    for (const auto& [name, value] : variables) settings.emplace_back(name).append("=").append(value);
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string name(*entry, std::string_view(*entry).find('='));
      const bool steers = name.starts_with("GTEST_") ||
                          (name.starts_with("TEGULA_") && name != "TEGULA_NVRTC" && name != "TEGULA_TEST_VULKAN");
      if (!steers && !variables.contains(name)) settings.emplace_back(*entry);
    }
    std::vector<char*> environment(settings.size() + 1);
    std::transform(settings.begin(), settings.end(), environment.begin(), [](std::string& s) { return s.data(); });

    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    std::string program = test_executable();
    std::string filter = std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name();
    const std::array<char*, 3> arguments{program.data(), filter.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_.c_str(), O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    const int error = posix_spawn(&id_, program.c_str(), &actions, nullptr, arguments.data(), environment.data());
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::runtime_error("cannot start " + program);
  }

  /// Waits for it, and fails the test unless it passed there.
  void expect_pass() const {
    int status = -1;
    waitpid(id_, &status, 0);
    const std::string output = contents_of(log_);
    EXPECT_TRUE(status == 0 && output.find("[  PASSED  ] 1 test.") != std::string::npos)
        << "the child ended with status " << status << ":\n"
        << output;
  }
  /// Its standard output and error so far.
  std::string output() const { return contents_of(log_); }
  pid_t id() const { return id_; }

 private:
  ScratchFolder scratch_;
  fs::path log_ = scratch_.path() / "log";
  pid_t id_ = 0;
};

inline fs::path fakes() { return test_executable().parent_path() / "fakes"; }

/// Runs the current test in a child, in which the fake driver and NVRTC hide any real ones.
/// Gives what the child printed.
inline std::string run_on_fakes(Variables variables, const fs::path& scratch) {
  const char* inherited = std::getenv("LD_LIBRARY_PATH");
  std::string& search = variables.try_emplace("LD_LIBRARY_PATH", fakes()).first->second;
  if (inherited != nullptr && *inherited != '\0') search.append(":").append(inherited);
  variables.try_emplace("TEGULA_NVRTC", fakes() / "libfake-nvrtc.so");
  variables.try_emplace("TEGULA_CACHE_DIR", scratch / "cache");
  const Child child(variables);
  child.expect_pass();
  return child.output();
}

class WithFakes : public testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(fakes() / "libcuda.so.1")) GTEST_SKIP() << "no fake libraries in " << fakes();
  }

  /// The parent runs the test in a child with these settings and gets true; the child gets false, and carries on.
  [[nodiscard]] bool passed_to_child(Variables variables = {}) const {
    if (!is_child()) run_on_fakes(std::move(variables), scratch());
    return !is_child();
  }

  const fs::path& scratch() const { return scratch_.path(); }

 private:
  ScratchFolder scratch_;
};

}  // namespace tests
