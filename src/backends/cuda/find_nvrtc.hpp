// Where NVRTC may be.
#pragma once

#include <string>
#include <vector>

namespace tegula::detail::cuda {

/// What to give the loader for each NVRTC of that major version: its bare name, then every such file on the program's
/// library path, in a toolkit, among Python's packages or from set-up. Some may be the same library.
std::vector<std::string> nvrtc_paths(int major);

}  // namespace tegula::detail::cuda
