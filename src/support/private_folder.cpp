#include "support/private_folder.hpp"

#include <cstdlib>

#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail {

PrivateFolder::PrivateFolder() {
  const std::string parent = environment("TMPDIR").value_or("/tmp");
  std::string pattern = std::filesystem::absolute(parent) / "tegula-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr)
    fail("cannot make a folder in {}: {}; set TMPDIR to another", quote(parent),
         std::generic_category().message(errno));
  path_ = pattern;
}

PrivateFolder::~PrivateFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path PrivateFolder::write(const std::string& name, std::string_view bytes) const {
  if (!publish_file(file(name), bytes))
    fail("cannot write {}; set TMPDIR to another folder", quote(file(name).string()));
  return file(name);
}

ProcessResult PrivateFolder::run(std::vector<std::string> arguments, std::chrono::seconds limit,
                                 std::vector<EnvironmentChange> changes) {
  if (!watchdog_) watchdog_.emplace(path_);
  changes.push_back({"TMPDIR", path_});
  return run_program(std::move(arguments), limit, changes, &*watchdog_);
}

}  // namespace tegula::detail
