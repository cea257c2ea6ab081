// The benchmarks' Python peers: requests and answers, and each way in which a peer can fail.
#include "bench/peers/python_peer.hpp"

#include <nlohmann/json.hpp>

#include "fakes/surroundings.hpp"
#include "harness/harness.hpp"

namespace tests {
namespace {

TEST(BenchPeer, AnswersUntilItStopsAndThenEachRequestFails) {
  const ScratchFolder scratch;
  const std::string script = scratch.path() / "echo.py";
  // Its input is closed before its last answer, so the next request is written to a broken pipe.
  std::ofstream(script) << "import os, sys\nprint(input(), flush=True)\ninput()\nos.close(0)\nprint(sys.argv[1])\n";
  const bench::PythonProcess peer(script, R"({"error": "no GPU"})", "NumPy");
  EXPECT_EQ(peer.ask({{"size", 3}}).at("size"), 3);
  EXPECT_ERROR(peer.ask({}), "the Python peer failed: no GPU");
  EXPECT_ERROR(peer.ask({}), "has stopped; it needs NumPy");
  EXPECT_ERROR(peer.ask({}), "has stopped; it needs NumPy");
}

TEST(BenchPeer, WithoutPythonItDoesNotStart) {
  const ScratchFolder scratch;
  const ScopedVariable path("PATH", scratch.path());
  EXPECT_ERROR(bench::PythonProcess("peer.py", "", "NumPy"),
               "cannot start python3, which runs NumPy as a peer: No such file");
}

}  // namespace
}  // namespace tests
