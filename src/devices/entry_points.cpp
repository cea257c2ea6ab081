// Compiles a user's host code with the compiler of the `cpu` device, and loads it.
#include <tegula/detail/entry_point.hpp>

#include "backends/cpu/cpu_backend.hpp"
#include "support/disk_cache.hpp"
#include "support/hash.hpp"
#include "support/private_folder.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

/// The number is the version of this convention.
constexpr const char* entry_point_symbol = "tegula_entry_point_1";

std::string string_literal_of(std::string_view bytes) {
  std::string literal = "\"";
  for (const unsigned char byte : bytes) {
    const bool is_plain = byte >= ' ' && byte != '"' && byte != '\\';
    literal += is_plain ? std::string(1, static_cast<char>(byte)) : text("\\{:03o}", byte);
  }
  return literal + '"';
}

std::string translation_unit_of(const EntryPointSource& source) {
  return text(R"(#line 1 "<tegula>"
#include <tegula/detail/entry_point.hpp>
#include <tegula/tegula.hpp>
namespace tg = tegula;
#line {} {}
{}

#line 1 "<the function that makes the launch>"
extern "C" [[gnu::visibility("default")]] const tegula::detail::EntryPoint* {}() {{
  return new auto(tegula::detail::entry_point_of(::{}));
}}
)",
              source.line, string_literal_of(source.file), source.text, entry_point_symbol, source.function);
}

/// Tells one build of a file from another.
std::string stamp_of(const std::filesystem::path& file) {
  std::error_code ignored;
  return text("{} {} {}", std::filesystem::canonical(file, ignored).string(), std::filesystem::file_size(file, ignored),
              std::filesystem::last_write_time(file, ignored).time_since_epoch().count());
}

}  // namespace

const EntryPoint& load_entry_point(const EntryPointSource& source, const std::string& headers,
                                   const std::string& library) {
  const cpu::Settings settings = cpu::Settings::from_environment();
  if (!settings.compiler)
    fail("cannot compile {}: no C++ compiler was found; install g++ or clang++, or set TEGULA_CXX", source.file);
  PrivateFolder folder;
  const std::string unit = folder.write("source.cpp", translation_unit_of(source));
  // Hidden symbols keep two versions of one source apart, as when a notebook's cell runs again.
  const std::vector<std::string> command{*settings.compiler,    "-std=c++20", "-O1",   "-fPIC",   "-ffp-contract=off",
                                         "-fvisibility=hidden", "-isystem",   headers, "-iquote", source.folder};
  const auto compile = [&](const std::string& product, const std::vector<std::string>& options) {
    std::vector<std::string> arguments = command;
    arguments.insert(arguments.end(), {unit, "-o", folder.file(product)});
    arguments.insert(arguments.end(), options.begin(), options.end());
    const auto [trouble, output] = folder.run(std::move(arguments), settings.compile_limit);
    std::optional<std::string> bytes = read_file(folder.file(product), std::size_t{1} << 30);
    if (!trouble.empty() || !bytes) {
      fail("cannot compile {}: {} {}\n{}", source.file, quote(settings.compiler->string()),
           trouble.empty() ? "produced nothing" : trouble, output);
    }
    return *std::move(bytes);
  };

  // The preprocessed text covers every header. Its first lines name this run's folder.
  std::string expanded = compile("source.ii", {"-E"});
  expanded.erase(0, expanded.find("\"<tegula>\""));
  const std::string key =
      digest(text("{}\n{}\n{}\n{}", stamp_of(*settings.compiler), stamp_of(library), join(command, " "), expanded));
  // The loader knows a library by its path, so no two may ever share one.
  const std::string name = key + ".so";
  const std::optional<DiskCache> disk = DiskCache::from_environment();
  if (const auto cached = disk ? disk->find(key) : std::nullopt) {
    folder.write(name, *cached);
  } else {
    const std::string built = compile(name, {"-shared", "-Werror=return-type", library});
    if (disk) disk->store(key, built);
  }

  std::string reasons;
  const auto loaded = SharedLibrary::open(folder.file(name), reasons);
  if (!loaded) fail("cannot load the code of {}: {}", source.file, reasons);
  const EntryPoint* (*make)() = nullptr;
  loaded->load(make, entry_point_symbol);
  return *make();
}

}  // namespace tegula::detail
