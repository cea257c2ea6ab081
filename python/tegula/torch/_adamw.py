"""The AdamW optimiser."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

import tegula._native as kernels
from tegula.torch._arguments import refuse

_UNSUPPORTED = ("amsgrad", "maximize", "foreach", "capturable", "differentiable", "fused")


def _check(group: dict[str, Any]) -> None:
    refuse("AdamW", **{name: bool(group.get(name)) for name in _UNSUPPORTED})
    for name in ("lr", "eps", "weight_decay"):
        if not group[name] >= 0:
            raise ValueError(f"AdamW: {name} is {group[name]}, but must not be negative")
    if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
        raise ValueError(f"AdamW: betas is {group['betas']}, but must be two numbers from 0 up to 1")
    for parameter in group["params"]:
        if parameter.requires_grad and parameter.dtype not in (torch.bfloat16, torch.float32):
            raise TypeError(f"AdamW: a parameter is {parameter.dtype}, but must be bfloat16 or float32")


class AdamW(torch.optim.Optimizer):
    """As torch.optim.AdamW, with one kernel for each parameter. Either loads the other's state_dict."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = dict(zip(_UNSUPPORTED, (amsgrad, maximize, foreach, capturable, differentiable, fused), strict=True))
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, **defaults})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            _check(self.param_groups[-1])
        except Exception:
            self.param_groups.pop()
            raise

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for group in state_dict["param_groups"]:
            refuse("AdamW", amsgrad=bool(group.get("amsgrad")), maximize=bool(group.get("maximize")))
        # These say only how PyTorch ran its steps, and would make it move the step counts to the GPU.
        plain = {"foreach": None, "fused": None, "capturable": False}
        super().load_state_dict(state_dict | {"param_groups": [group | plain for group in state_dict["param_groups"]]})

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise NotImplementedError("AdamW: a CUDA graph would repeat one step count; call step outside the capture")
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, group)
        return loss

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        if gradient.is_sparse:
            raise NotImplementedError("AdamW: a sparse gradient is not supported")
        state = self.state[parameter]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
        step = int(state["step"]) + 1
        kernels.adamw(
            parameter,
            state["exp_avg"],
            state["exp_avg_sq"],
            gradient,
            float(group["lr"]),
            step,
            beta1=float(group["betas"][0]),
            beta2=float(group["betas"][1]),
            epsilon=group["eps"],
            weight_decay=group["weight_decay"],
        )
        state["step"].fill_(step)
