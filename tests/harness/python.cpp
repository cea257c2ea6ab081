#include "harness/python.hpp"

#include <gmock/gmock.h>
#include <pstreams/pstream.h>

namespace tests {

std::istringstream output_of_script(const std::string& path) {
  redi::ipstream process("sh", {"sh", "-c", R"(exec "${TEGULA_TEST_PYTHON:-python3}" "$0")", path});
  const std::string output(std::istreambuf_iterator<char>(process), {});
  process.close();
  EXPECT_THAT(process.rdbuf()->status(), testing::AnyOf(0, W_EXITCODE(77, 0), W_EXITCODE(127, 0))) << path;
  return std::istringstream(output);
}

}  // namespace tests
