// PageRank by power iteration, on a graph in which each node lists the nodes that link to it.
#pragma once

#include "csr.hpp"

namespace examples {

inline void count_links_program(tg::Atomic<int, 1> links, tg::In<int, 1> sources) {
  links.add(sources.tiled({chunk_edges}).load(tg::program_id(0)), 1);
}

/// Each node divides its rank among its links, and starts again from what random jumps bring it.
inline void share_program(tg::Out<float, 1> rank, tg::Out<float, 1> shares, tg::In<int, 1> links,
                          tg::Scalar<float> damping) {
  shares.store(damping * rank.load() / tg::cast<float>(tg::maximum(links.load_like(shares), 1)));
  rank.store((1 - damping) / tg::cast<float>(rank.extent(0)));
}

/// The sum over a node's edges is the difference of two running sums. In f32, that would lose a small node's digits.
inline void collect_program(tg::Atomic<float, 1> rank, tg::In<float, 1> shares, tg::In<int, 1> starts,
                            tg::In<int, 1> sources, tg::In<int, 1> first_nodes) {
  const auto source = sources.tiled({chunk_edges}, 0).load(tg::program_id(0));
  const auto sums = tg::cumsum(tg::cast<double>(shares.gather(source)), 0);
  for_nodes_of_chunk(starts, first_nodes, [&](const auto& node, const auto& begin, const auto& end) {
    const auto edge = tg::stack({begin, end}, 1);
    const auto before = tg::take(sums, edge - 1, 0, edge > 0);
    rank.add(node, tg::cast<float>(tg::take(before, 1, 1) - tg::take(before, 0, 1)), begin < end);
  });
}

/// One step, in place. `links` counts each node's outgoing links, and `first_nodes` is from `split_by_edges`.
inline tg::Operation<> page_rank_step(tg::TensorView<float> rank, const Csr& incoming, tg::TensorView<const int> links,
                                      tg::TensorView<const int> first_nodes, float damping) {
  static const tg::Kernel share{"share_rank", &share_program};
  static const tg::Kernel collect{"collect_rank", &collect_program};
  return tg::ops::empty<float>(rank.device(), rank.shape()).then([=](tg::Tensor<float> shares) mutable {
    const tg::Launch collecting = collect(rank, shares, incoming.starts, incoming.neighbours, first_nodes);
    return share(rank.partition({1024}), shares.partition({1024}), links, damping)
        .then(collecting.grid({first_nodes.size() - 1}).with({.warps = 4}));
  });
}

inline void total_program(tg::Atomic<double, 1> total, tg::In<float, 1> rank) {
  total.add(0, tg::sum(tg::cast<double>(rank.tiled({4096}).load(tg::program_id(0)))));
}

inline void normalise_program(tg::Out<float, 1> rank, tg::In<double, 1> total) {
  rank.store(rank.load() / tg::cast<float>(total.gather(0)));
}

/// The ranks sum to 1, and their error falls as `damping` to the power `steps`. The steps lose the rank of nodes with
/// no links. Spreading it over all nodes would only scale the limit, so one division at the end does as well.
inline tg::Tensor<float> page_rank(const Csr& incoming, int steps, float damping = 0.85f) {
  static const tg::Kernel count_links{"count_links", &count_links_program};
  static const tg::Kernel add_up{"total_rank", &total_program};
  static const tg::Kernel normalise{"normalise_rank", &normalise_program};
  const tg::Device device = incoming.starts.device();
  const std::int64_t nodes = incoming.nodes();
  const tg::Tensor<int> first_nodes = split_by_edges(incoming).sync();
  auto links = tg::Tensor<int>::zeros(device, {nodes});
  auto total = tg::Tensor<double>::zeros(device, {1});
  auto rank = tg::ops::full<float>(device, {nodes}, 1 / static_cast<float>(nodes)).sync();
  count_links(links, incoming.neighbours)
      .grid({first_nodes.size() - 1})
      .then(tg::sequence(std::vector(steps, page_rank_step(rank, incoming, links, first_nodes, damping))))
      .then(add_up(total, rank).grid({(nodes + 4095) / 4096}))
      .then(normalise(rank.partition({1024}), total))
      .sync();
  return rank;
}

}  // namespace examples
