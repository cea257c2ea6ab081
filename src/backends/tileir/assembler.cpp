#include "backends/tileir/assembler.hpp"

#include <cstdio>
#include <sstream>

#include "support/disk_cache.hpp"
#include "support/hash.hpp"
#include "support/once_map.hpp"
#include "support/private_folder.hpp"
#include "support/python_packages.hpp"
#include "support/subprocess.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::tileir {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_cubin_bytes = std::size_t{1} << 30;
constexpr std::string_view how_to_install =
    "Install CUDA 13.3 or later, or run `pip install 'cuda-toolkit[tileiras]>=13.3'`, or set TEGULA_TILEIRAS "
    "to its path; or use the cuda device";

std::chrono::seconds time_limit() {
  constexpr i64 a_day = 86400;
  const std::string setting = environment("TEGULA_TILEIRAS_SECONDS").value_or("300");
  const auto seconds = parse_count(setting);
  if (!seconds || *seconds < 1 || *seconds > a_day)
    fail("TEGULA_TILEIRAS_SECONDS is {}, but must be a number of seconds from 1 to {}", quote(setting), a_day);
  return std::chrono::seconds(*seconds);
}

std::vector<std::string> in_toolkits() {
  std::vector<std::string> names{"tileiras"};
  for (const auto& root : {environment("CUDA_HOME"), environment("CUDA_PATH"), {"/usr/local/cuda"}}) {
    if (root) names.push_back(fs::path(*root) / "bin" / "tileiras");
  }
  return names;
}

/// Only Python knows where its packages are. It imports nothing from them, or from the current folder.
std::vector<std::string> in_python_packages() {
  std::vector<std::string> names;
  for (const fs::path& folder : python_package_folders()) names.push_back(folder / "nvidia/cu13/bin/tileiras");
  const auto python = find_program("python3");
  if (!names.empty() || !python) return names;
  const ProcessResult ending =
      run_program({*python, "-c", "import sys; print(*sys.path, sep='\\n')"}, std::chrono::seconds(10));
  std::istringstream folders(ending.output);
  for (std::string folder; std::getline(folders, folder);) {
    if (folder.starts_with('/')) names.push_back(fs::path(folder) / "nvidia" / "cu13" / "bin" / "tileiras");
  }
  return names;
}

Assembler find_assembler() {
  const std::chrono::seconds limit = time_limit();
  if (const auto chosen = environment("TEGULA_TILEIRAS")) {
    if (const auto program = find_program(*chosen)) return {*program, limit};
    fail("TEGULA_TILEIRAS is {}, which is not a program that can be run; name NVIDIA's tileiras", quote(*chosen));
  }
  std::string reasons;
  for (const auto search : {in_toolkits, in_python_packages}) {
    for (const std::string& name : search()) {
      try {
        if (const auto program = find_program(name)) return {*program, limit};
      } catch (const Error& error) {
        reasons = error.what();
      }
    }
  }
  if (!reasons.empty()) throw Error(reasons);
  fail("tileiras, NVIDIA's assembler for Tile IR, was not found. {}", how_to_install);
}

std::string what_it_said(const std::string& output) { return output.empty() ? "" : ", and said:\n" + output; }

}  // namespace

const Assembler& Assembler::get() {
  // A failed search is remembered too, since each launch from a bundle may ask. The settings are part of the question.
  struct Search {
    std::optional<Assembler> found;
    std::string error;
  };
  static auto* const searches = new OnceMap<Search>;
  const auto settings = std::array{"TEGULA_TILEIRAS", "TEGULA_TILEIRAS_SECONDS", "PATH", "CUDA_HOME", "PYTHONPATH"};
  const std::string key = join(settings, "\n", [](const char* name) { return environment(name).value_or(""); });
  const Search& search = searches->get(key, [] {
    try {
      return Search{find_assembler(), ""};
    } catch (const Error& error) {
      return Search{std::nullopt, error.what()};
    }
  });
  if (!search.found) throw Error(search.error);
  return *search.found;
}

bool Assembler::is_present() {
  try {
    get();
    return true;
  } catch (const Error&) {
    return false;
  }
}

Assembler::Assembler(const fs::path& program, std::chrono::seconds limit) : limit_(limit) {
  std::error_code error;
  program_ = fs::canonical(program, error);
  if (error) program_ = program;
  const auto [trouble, output] = run_program({program_, "--version"}, std::min(limit, std::chrono::seconds(30)));
  int major = 0, minor = 0, patch = 0;
  const std::size_t at = output.find(", V");
  if (!trouble.empty() || at == std::string::npos ||
      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the widths rule out an overflow
      std::sscanf(output.c_str() + at, ", V%4d.%4d.%6d", &major, &minor, &patch) != 3) {
    fail("tileiras at {} {} when asked for its version{}", quote(program_.string()),
         trouble.empty() ? "gave none" : trouble, what_it_said(output));
  }
  release_ = text("{}.{}.{}", major, minor, patch);
  if (std::pair(major, minor) < std::pair(13, 3))
    fail("tileiras {} at {} is too old. {}", release_, quote(program_.string()), how_to_install);
  if (std::pair(major, minor) > std::pair(13, 3)) version_ = BytecodeVersion::v13_4;
  help_ = run_program({program_, "--help"}, std::min(limit, std::chrono::seconds(30))).output;
}

bool Assembler::knows(const std::string& target) const { return help_.find("=" + target + " ") != std::string::npos; }

const std::string& Assembler::assemble(const std::string& bytecode, const std::string& target) const {
  static auto* const in_memory = new OnceMap<std::string>;
  const std::string key = digest(text("tileiras {} {}\n{}", release_, target, bytecode));
  return in_memory->get(key, [&] {
    const std::optional<DiskCache> disk = DiskCache::from_environment();
    if (auto cubin = disk ? disk->find(key) : std::nullopt) return *std::move(cubin);
    std::string cubin = run(bytecode, target);
    if (disk) disk->store(key, cubin);
    return cubin;
  });
}

std::string Assembler::run(const std::string& bytecode, const std::string& target) const {
  PrivateFolder folder;
  const fs::path output = folder.file("kernel.cubin");
  // It must use the ptxas and libnvvm that came with it. Given another toolkit's, it fails with no reason.
  const std::vector<EnvironmentChange> variables{
      {"CUDA_HOME", std::nullopt},
      {"CUDA_PATH", std::nullopt},
      {"CUDA_ROOT", std::nullopt},
      {"PATH", program_.parent_path().string() + ":" + environment("PATH").value_or("/usr/bin:/bin")}};
  const auto [trouble, said] = folder.run(
      {program_, folder.write("kernel.tileirbc", bytecode), "-o", output, "--gpu-name", target, "-O3", "--lineinfo"},
      limit_, variables);
  std::optional<std::string> cubin = read_file(output, most_cubin_bytes);
  if (!trouble.empty() || !cubin || !cubin->starts_with("\177ELF")) {
    fail("tileiras {} at {} {}{}", release_, quote(program_.string()), trouble.empty() ? "produced no cubin" : trouble,
         what_it_said(said));
  }
  return *std::move(cubin);
}

}  // namespace tegula::detail::tileir
