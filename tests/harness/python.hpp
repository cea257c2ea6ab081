// References that only Python's packages can give.
#pragma once

#include <sstream>
#include <string>

namespace tests {

/// What a script prints in TEGULA_TEST_PYTHON. It is empty if there is no Python, or if the script exits
/// with 77 for want of a package.
std::istringstream output_of_script(const std::string& path);

}  // namespace tests
