"""Muon for convolution kernels and Adam for the rest, with all state in named tensors."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

_MOMENTUM, _VARIANCE_DECAY = 0.9, 0.99
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_UPDATE_RMS = 0.2  # about Adam's, so that one learning rate serves both


class Optimiser:
    def __init__(self, module: nn.Module, weight_decay: float) -> None:
        self._parameters, self._weight_decay = dict(module.named_parameters()), weight_decay
        self.state = {f"momentum.{name}": torch.zeros_like(p) for name, p in self._parameters.items()}
        self.state |= {
            f"variance.{name}": torch.zeros_like(p) for name, p in self._parameters.items() if not _is_matrix(p)
        }

    @torch.no_grad()
    def step(self, number: int, rate_of: Callable[[str], float]) -> None:
        """`number` counts from 1, and `rate_of` gives a parameter's learning rate. The gradients are cleared."""
        for name, parameter in self._parameters.items():
            if (gradient := parameter.grad) is None:
                continue
            learning_rate = rate_of(name)
            momentum = self.state[f"momentum.{name}"].lerp_(gradient, 1 - _MOMENTUM)
            if _is_matrix(parameter):
                update = orthogonalised(gradient.lerp(momentum, _MOMENTUM).flatten(1)).view(parameter.shape)
                update *= _UPDATE_RMS * max(len(parameter), parameter[0].numel()) ** 0.5
                parameter.mul_(1 - learning_rate * self._weight_decay)
            else:
                variance = self.state[f"variance.{name}"].lerp_(gradient**2, 1 - _VARIANCE_DECAY)
                spread = (variance / (1 - _VARIANCE_DECAY**number)).sqrt() + 1e-8
                update = momentum / (1 - _MOMENTUM**number) / spread
            parameter.sub_(update, alpha=learning_rate)
            parameter.grad = None


def orthogonalised(matrix: Tensor) -> Tensor:
    """With every singular value brought close to one, by five Newton–Schulz steps on the smaller Gram matrix."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-20)
    gram = (matrix @ matrix.T).double()
    total = identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    for _ in range(5):
        factor = a * identity + b * gram + c * gram @ gram
        total, gram = factor @ total, factor @ gram @ factor
    return total.float() @ matrix


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) > 2
