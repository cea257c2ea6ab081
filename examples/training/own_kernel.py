"""A kernel of your own as a PyTorch operator, whose gradient Tegula derives."""

import tegula.torch
import torch

SOURCE = """
const tg::Kernel snake{"snake", [](tg::Out<float, 2> y, tg::In<float, 2> x, tg::In<float, 1> alpha) {
  const auto v = x.load_like(y);
  const auto a = alpha.tiled({y.tile_extent(1)}).load(y.index(1));
  y.store(v + tg::sin(a * v) * tg::sin(a * v) / a);
}};
tg::Launch launch(tg::TensorView<float> y, tg::TensorView<const float> x, tg::TensorView<const float> alpha) {
  return snake(y.partition({8, 128}), x, alpha);
}"""


@tegula.torch.custom_op("my::snake", SOURCE)
def snake(x: torch.Tensor, alpha: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x)


device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.randn(20, 50, device=device, requires_grad=True)
alpha = torch.linspace(0.5, 2, 50, device=device, requires_grad=True)
ours = torch.autograd.grad(snake(x, alpha).sum(), (x, alpha))
theirs = torch.autograd.grad((x + torch.sin(alpha * x) ** 2 / alpha).sum(), (x, alpha))
torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
print("The derived gradients are PyTorch's.")
