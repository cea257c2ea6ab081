// Three kernels and their launches: the shortest tour of the language.
// clang-format off
#include <tegula/tegula.hpp>
namespace tg = tegula;

// One tile program. z is this program's own piece of the output; x and y are shared and read-only.
const tg::Kernel add{"add", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::In<float, 1> y) {
  z.store(x.load_like(z) + y.load_like(z));
}};

// Const<T> is known when the kernel is traced and is part of its key. Scalar<T> arrives at run time.
const tg::Kernel matmul{"matmul", [](tg::Out<tg::bf16, 2> c, tg::In<tg::bf16, 2> a, tg::In<tg::bf16, 2> b,
                                     tg::Const<int> depth) {
  auto as = a.tiled({c.tile_extent(0), depth});
  auto bs = b.tiled({depth, c.tile_extent(1)});
  auto acc = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(as.tiles(1))) {  // also (begin, end) and (begin, end, step), as in Python
    acc = tg::mma(as.load(c.index(0), k), bs.load(k, c.index(1)), acc);
  }
  c.store(tg::cast<tg::bf16>(acc));
}};

const tg::Kernel scale_if{"scale_if", [](tg::Out<float, 1> z, tg::Scalar<int> flag) {
  auto v = z.load();
  tg::when(flag > 0, [&] { v = v * 2.0f; });  // a second lambda is the else arm
  z.store(v);
}};

int main() try {
  auto device = tg::Device::best();  // a GPU if there is one, else the CPU; TEGULA_DEVICE overrides
  auto x = tg::Tensor<float>::from(device, std::vector<float>(1000, 1.0f), {1000});
  auto z = tg::Tensor<float>::zeros(device, {1000});
  add(z.partition({128}), x, x).sync();  // the grid, 8 programs, follows from the partition
  scale_if(z.partition({128}), 1).sync();
  std::vector<float> head = z.slice(0, 0, 10).to_vector();  // slice(axis, begin, end) and permute({1, 0}) are views
  return head[0] == 4.0f ? 0 : 1;
} catch (const tg::Error& error) {  // derives from std::exception; never abort on a user's mistake
  return 2;
}
