// A breadth-first search, one level at a time, on a graph in which each node lists the nodes that it links to.
#pragma once

#include "csr.hpp"

namespace examples {

/// Marks the new nodes that this chunk's edges reach from the frontier, which is the nodes at `depth`.
inline void expand_program(tg::Atomic<bool, 1> reached, tg::In<int, 1> depths, tg::In<int, 1> starts,
                           tg::In<int, 1> targets, tg::In<int, 1> first_nodes, tg::Scalar<int> depth) {
  // With 1 where a frontier node's edges begin and -1 where they end, the running sum is 1 on those edges.
  auto steps = tg::zeros<int>({chunk_edges});
  for_nodes_of_chunk(starts, first_nodes, [&](const auto& node, const auto& begin, const auto& end) {
    const auto is_frontier = depths.gather(node, begin < end, -1) == depth;
    tg::continue_if(!tg::any(is_frontier));
    steps += tg::bincount(begin, chunk_edges, is_frontier) -
             tg::bincount(end, chunk_edges, is_frontier & (end < chunk_edges));
  });
  tg::return_if(tg::all(steps == 0));
  const auto target = targets.tiled({chunk_edges}, 0).load(tg::program_id(0));
  reached.store(target, true, depths.gather(target, tg::cumsum(steps, 0) > 0, 0) < 0);
}

inline void advance_program(tg::Out<int, 1> depths, tg::Atomic<int, 1> deepest, tg::In<bool, 1> reached,
                            tg::Scalar<int> depth) {
  const auto known = depths.load(0);
  const auto is_new = reached.load_like(depths, false) & (known < 0);
  tg::return_if(!tg::any(is_new));
  depths.store(tg::where(is_new, depth, known));
  deepest.store(0, depth);
}

/// The fewest edges from `source` to each node, or -1 where there is no path.
inline tg::Tensor<int> breadth_first_search(const Csr& outgoing, std::int64_t source) {
  static const tg::Kernel expand{"expand_frontier", &expand_program};
  static const tg::Kernel advance{"advance_frontier", &advance_program};
  const tg::Device device = outgoing.starts.device();
  const tg::Tensor<int> first_nodes = split_by_edges(outgoing).sync();
  auto depths = tg::ops::full<int>(device, {outgoing.nodes()}, -1).sync();
  auto reached = tg::Tensor<bool>::zeros(device, depths.shape());
  auto deepest = tg::Tensor<int>::zeros(device, {1});
  tg::ops::fill(depths.slice(0, source, source + 1), 0).sync();
  for (int depth = 0; deepest.to_vector()[0] == depth; ++depth) {
    expand(reached, depths, outgoing.starts, outgoing.neighbours, first_nodes, depth)
        .grid({first_nodes.size() - 1})
        .then(advance(depths.partition({1024}), deepest, reached, depth + 1))
        .sync();
  }
  return depths;
}

}  // namespace examples
