// The gallery's breadth-first search and PageRank, against plain loops and against SciPy.
#include <map>
#include <numeric>
#include <random>

#include "examples/gallery/breadth_first_search.hpp"
#include "examples/gallery/page_rank.hpp"
#include "harness/python.hpp"
#include "kernels/library.hpp"

namespace tests {
namespace {

LIBRARY_SUITE(GalleryGraphs);

/// The other ends of each node's edges.
using Adjacency = std::vector<std::vector<int>>;

examples::Csr csr_of(tg::Device device, const Adjacency& lists) {
  Numbers starts{0}, neighbours;
  for (const std::vector<int>& list : lists) {
    neighbours.insert(neighbours.end(), list.begin(), list.end());
    starts.push_back(static_cast<double>(neighbours.size()));
  }
  return {Array<int>(device, {starts.size()}, starts).view(),
          Array<int>(device, {neighbours.size()}, neighbours).view()};
}

template <class T>
Numbers numbers_in(const tg::Tensor<T>& tensor) {
  const std::vector<T> elements = tensor.to_vector();
  return {elements.begin(), elements.end()};
}

/// Node 6 ends where a chunk does, and node 7 spans two. Nodes with no edges come first, last, and in a run that is
/// longer than a tile of nodes. Some cannot be reached.
Adjacency uneven_graph() {
  Adjacency lists(300);
  std::mt19937 engine(1);
  const auto draw = [&](int node, std::size_t count, int end) {
    while (lists[node].size() < count) lists[node].push_back(static_cast<int>(engine() % end));
  };
  draw(6, examples::chunk_edges, 200);
  draw(7, examples::chunk_edges + 9, 100);
  for (int node = 8; node < 289; ++node) draw(node, node < 30 || node > 270 ? engine() % 4 : 0, 280);
  lists[289] = {288, 7};
  return lists;
}

TEST_P(GalleryGraphs, SearchFindsTheFewestEdges) {
  const Adjacency outgoing = uneven_graph();
  for (const int source : {289, 299}) {
    Numbers depths(outgoing.size(), -1);
    depths[source] = 0;
    std::vector queue{source};
    for (std::size_t next = 0; next < queue.size(); ++next) {
      for (const int target : outgoing[queue[next]]) {
        if (depths[target] >= 0) continue;
        depths[target] = depths[queue[next]] + 1;
        queue.push_back(target);
      }
    }
    EXPECT_TRUE(agree(numbers_in(examples::breadth_first_search(csr_of(device(), outgoing), source)), depths));
  }
  EXPECT_TRUE(agree(numbers_in(examples::breadth_first_search(csr_of(device(), {{}, {}}), 1)), {-1, 0}));
  EXPECT_ERROR(examples::breadth_first_search(csr_of(device(), {{2}, {}}), 0), "element index 2 is out of range");
}

TEST_P(GalleryGraphs, PageRankSumsOverEachNodesEdges) {
  const Adjacency incoming = uneven_graph();
  const auto nodes = static_cast<double>(incoming.size());
  Numbers links(incoming.size()), rank(incoming.size(), 1 / nodes);
  for (const std::vector<int>& sources : incoming) {
    for (const int source : sources) ++links[source];
  }
  for (int step = 0; step < 3; ++step) {
    rank = tabulate(std::ssize(incoming), [&](i64 node) {
      double sum = 0.25 / nodes;
      for (const int source : incoming[node]) sum += 0.75 * rank[source] / links[source];
      return sum;
    });
  }
  const double total = std::reduce(rank.begin(), rank.end());
  for (double& each : rank) each /= total;
  EXPECT_TRUE(agree(numbers_in(examples::page_rank(csr_of(device(), incoming), 3, 0.75)), rank, {2e-6}));
  EXPECT_TRUE(agree(numbers_in(examples::page_rank(csr_of(device(), {{}, {}}), 1)), {0.5, 0.5}, {2e-6}));
}

/// By name. It is empty if Python lacks SciPy.
std::map<std::string, Numbers> ask_scipy() {
  std::istringstream output = output_of_script(TEGULA_TESTS_DIR "/examples/graph_references.py");
  std::map<std::string, Numbers> answers;
  std::string name;
  for (std::string word; output >> word;) {
    if (std::isalpha(word[0]) != 0) {
      name = word;
    } else {
      answers[name].push_back(std::stod(word));
    }
  }
  return answers;
}

TEST(GalleryAndSciPy, AgreeOnAPowerLawGraph) {
  const std::map<std::string, Numbers> answers = ask_scipy();
  if (answers.empty()) GTEST_SKIP() << "needs SciPy: export TEGULA_TEST_PYTHON=$(scripts/setup-references)";
  const Numbers &sources = answers.at("sources"), &targets = answers.at("targets"), &depths = answers.at("depths");
  ASSERT_GE(std::ranges::max(depths), 4);
  Adjacency outgoing(depths.size()), incoming(depths.size());
  for (std::size_t edge = 0; edge < sources.size(); ++edge) {
    const auto source = static_cast<int>(sources[edge]), target = static_cast<int>(targets[edge]);
    outgoing[source].push_back(target);
    incoming[target].push_back(source);
  }
  const auto source = static_cast<i64>(answers.at("source")[0]);
  for (const tg::Device device : {tg::Device::check(), tg::Device::cpu()}) {
    SCOPED_TRACE(device.name());
    EXPECT_TRUE(agree(numbers_in(examples::breadth_first_search(csr_of(device, outgoing), source)), depths));
    EXPECT_TRUE(agree(numbers_in(examples::page_rank(csr_of(device, incoming), 80)), answers.at("rank"), {1e-5}));
  }
}

}  // namespace
}  // namespace tests
