// A gated MLP, captured once and replayed on new inputs and with a new scale. It prints the graph for Graphviz: the
// two products at its start do not depend on each other, so they run side by side.
#include <cstdio>

#include "kernels.hpp"

namespace {

namespace tg = tegula;
using Matrix = tg::Tensor<float>;

const tg::Kernel gated{"gated", [](tg::Out<float, 2> up, tg::In<float, 2> gate, tg::Scalar<float> scale) {
                         up.store(up.load() * tg::maximum(gate.load_like(up), 0.0f) * scale);
                       }};

tg::Operation<Matrix> product(const Matrix& a, const Matrix& b) {
  return tg::ops::empty<float>(a.device(), {a.extent(0), b.extent(1)}).then([a = a.view(), b = b.view()](Matrix c) {
    const tg::Launch launch = examples::matmul<float>(c.partition({16, 32}), a, b, 32);
    return launch.returning(std::move(c));
  });
}

std::vector<double> product_on_host(const std::vector<double>& a, const Matrix& b) {
  const std::vector<float> weights = b.to_vector();
  const auto depth = static_cast<std::size_t>(b.extent(0));
  const auto columns = static_cast<std::size_t>(b.extent(1));
  std::vector<double> c(a.size() / depth * columns);
  for (std::size_t at = 0; at < c.size(); ++at) {
    for (std::size_t k = 0; k < depth; ++k) c[at] += a[at / columns * depth + k] * weights[k * columns + at % columns];
  }
  return c;
}

bool run(tg::Device device) {
  const Matrix w_gate = tg::ops::normal<float>(device, {64, 128}, 1, 0, 0.1f).sync();
  const Matrix w_up = tg::ops::normal<float>(device, {64, 128}, 2, 0, 0.1f).sync();
  const Matrix w_down = tg::ops::normal<float>(device, {128, 64}, 3, 0, 0.1f).sync();
  Matrix x = Matrix::zeros(device, {16, 64});
  const tg::Variable<float> scale(1);

  const tg::Graph<Matrix> mlp = tg::when_all(product(x, w_gate), product(x, w_up))
                                    .then([&](Matrix gate, Matrix up) {
                                      return gated(up.partition({16, 32}), gate, scale).then(product(up, w_down));
                                    })
                                    .capture();
  std::fputs(mlp.to_dot().c_str(), stdout);

  bool is_right = true;
  for (int round = 1; round <= 3; ++round) {
    const Matrix input = tg::ops::normal<float>(device, x.shape(), 10 + round).sync();
    scale.set(static_cast<float>(round));
    const std::vector<float> y =
        tg::ops::copy(x, input).then(mlp.replay()).then(tg::ops::to_vector(mlp.result())).sync();

    const std::vector<float> given = input.to_vector();
    const std::vector<double> gate = product_on_host({given.begin(), given.end()}, w_gate);
    std::vector<double> up = product_on_host({given.begin(), given.end()}, w_up);
    for (std::size_t at = 0; at < up.size(); ++at) up[at] *= std::max(gate[at], 0.0) * round;
    const std::vector<double> expected = product_on_host(up, w_down);
    for (std::size_t at = 0; at < y.size(); ++at) is_right = is_right && std::fabs(y[at] - expected[at]) < 1e-4;
  }
  std::printf("// three replays on %s: %s\n", device.name().c_str(), is_right ? "right" : "WRONG");
  return is_right;
}

}  // namespace

int main() try { return run(tg::Device::best()) ? 0 : 1; } catch (const tg::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
