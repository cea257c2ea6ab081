// A stand-in for NVIDIA's tileiras, as a shell script. Its cubins suit the fake driver, for a kernel named "fill".
#pragma once

#include "fakes/surroundings.hpp"

namespace tests {

/// Its arguments are the bytecode, -o, the cubin, --gpu-name and the target.
inline constexpr const char* assembles = R"(printf '\177ELF--gpu-architecture=%s tegula_fill() {' "$5" >"$3")";

inline fs::path write_tileiras(const fs::path& folder, const std::string& body = assembles,
                               const std::string& release = "13.3.1") {
  fs::path script = folder / "tileiras";
  fs::create_directories(folder);
  write_file(script, "#!/bin/sh\ncase $1 in\n--version) echo 'release, V" + release +
                         "' ;;\n--help) echo '=sm_90 - =sm_100 - =sm_120 -' ;;\n*) " + body + " ;;\nesac\n");
  fs::permissions(script, fs::perms::owner_all);
  return script;
}

}  // namespace tests
