// A graph in CSR form, split among programs by edges and not by nodes. In a power-law graph one node may have a million
// times the edges of another, and a program for each node would leave the device waiting for the largest.
#pragma once

#include <tegula/tegula.hpp>

namespace examples {

namespace tg = tegula;

/// Node i has the edges from `starts[i]` up to `starts[i + 1]`, and `neighbours` has each edge's other end.
struct Csr {
  std::int64_t nodes() const { return starts.size() - 1; }

  tg::TensorView<const int> starts, neighbours;
};

/// Each program takes one chunk of this many edges.
inline constexpr int chunk_edges = 1024;

/// A binary search for the last node that starts no later than each chunk.
inline void split_program(tg::Out<int, 1> first_nodes, tg::In<int, 1> starts, tg::Scalar<std::int64_t> edges) {
  const auto edge =
      tg::minimum((first_nodes.offset(0) + tg::iota(first_nodes.tile_extent(0))) * chunk_edges, edges - 1);
  const auto nodes = starts.extent(0) - 1;
  auto node = tg::zeros_like(edge);
  for (auto bit : tg::range(63 - tg::countl_zero(nodes), -1, -1)) {
    const auto later = tg::minimum(node + (std::int64_t{1} << bit), nodes);
    node = tg::where(tg::cast<std::int64_t>(starts.gather(later)) <= edge, later, node);
  }
  first_nodes.store(tg::cast<int>(node));
}

/// The node that has each chunk's first edge, and then the one that has the last edge of all.
inline tg::Operation<tg::Tensor<int>> split_by_edges(const Csr& graph) {
  static const tg::Kernel kernel{"split_by_edges", &split_program};
  const std::int64_t edges = graph.neighbours.size(), chunks = (edges + chunk_edges - 1) / chunk_edges;
  return tg::ops::empty<int>(graph.starts.device(), {chunks + 1}).then([=](tg::Tensor<int> first_nodes) {
    const tg::Launch launch = kernel(first_nodes.partition({128}), graph.starts, edges);
    return launch.returning(std::move(first_nodes));
  });
}

/// Calls `visit(node, begin, end)` with tiles of the nodes in this program's chunk. A node's edges are those from
/// `begin` up to `end` of the chunk. Where those are equal, the node may not exist.
template <class Visit>
void for_nodes_of_chunk(const tg::In<int, 1>& starts, const tg::In<int, 1>& first_nodes, Visit visit) {
  const int at_once = 128;
  const auto chunk = tg::program_id(0);
  const auto place = [&](const auto& node) {
    const auto edge = starts.gather(tg::minimum(node, starts.extent(0) - 1));
    return tg::clip(edge - tg::cast<int>(chunk * chunk_edges), 0, chunk_edges);
  };
  for (auto first : tg::range(first_nodes.gather(chunk), first_nodes.gather(chunk + 1) + 1, at_once)) {
    const auto node = first + tg::iota(at_once);
    visit(node, place(node), place(node + 1));
  }
}

}  // namespace examples
