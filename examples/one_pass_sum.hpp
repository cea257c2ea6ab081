// An unsafe kernel behind a safe function. It sums a vector in one launch, and in a fixed order: each program writes a
// partial sum, and whichever finishes last adds them up. Reading what other programs wrote is what makes it unsafe.
#pragma once

#include <algorithm>
#include <tegula/tegula.hpp>

namespace examples {

namespace tg = tegula;

inline constexpr int sum_tile = 1024;

inline const tg::Kernel one_pass_sum_kernel{
    "one_pass_sum", [](tg::Atomic<float, 0> total, tg::Out<float, 1> partials, tg::Atomic<std::int64_t, 0> finished,
                       tg::In<float, 1> x) {
      partials.store(tg::sum(x.tiled({sum_tile}).load_at(partials.index(0) * sum_tile)));
      // Releases this program's partial sum, and acquires those of all that finished before it.
      const auto count = tg::unsafe::pointer(finished);
      const auto earlier = count.atomic_add(1, true, {tg::unsafe::Order::acq_rel});
      tg::when(earlier == tg::grid_extent(0) - 1, [&] {
        auto sums = tg::zeros<float>({sum_tile});
        for (auto first : tg::range(0, partials.extent(0), sum_tile)) {
          const auto index = first + tg::iota(sum_tile);
          sums += (tg::unsafe::pointer(partials) + index).load(index < partials.extent(0));
        }
        tg::unsafe::pointer(total).store(tg::sum(sums));
        count.store(0);  // so that the launch can run again
      });
    }};

/// total = the sum of x. Safe for any arguments: the kernel's pointers rely only on `partials` being contiguous and
/// `finished` starting at 0, and no caller can reach either.
inline tg::Launch one_pass_sum(tg::TensorView<float> total, const tg::TensorView<const float>& x) {
  const std::int64_t programs = std::max<std::int64_t>((x.size() + sum_tile - 1) / sum_tile, 1);
  auto partials = tg::Tensor<float>::zeros(x.device(), {programs});
  auto finished = tg::Tensor<std::int64_t>::zeros(x.device(), {});
  return tg::unsafe::allow(one_pass_sum_kernel(total, partials.partition({1}), finished, x));
}

}  // namespace examples
