"""A SOAP-style optimizer for ill-conditioned problems: Adam in the eigenbasis of the gradient covariance."""

import torch
from torch import Tensor

EIGENBASIS_INTERVAL = 40
DAMPING, WEIGHT_DECAY = 0.05, 0.025
UPDATE_RATES = {"momentum": 0.1, "rows": 0.02, "columns": 0.02}


class Soap(torch.optim.Optimizer):
    """Optimizes the first `count` matrices of one parameter that is a stack of independent matrices."""

    def __init__(self, matrices: Tensor, lr: float) -> None:
        super().__init__([matrices], {"lr": lr, "count": len(matrices)})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        (stack,), learning_rate, active = group["params"], group["lr"], slice(group["count"])
        matrices, gradient = stack[active], stack.grad[active].nan_to_num(0, 0, 0)
        gradient /= gradient.norm(dim=(1, 2), keepdim=True).clamp(min=1)
        state = self.state[stack]
        step_count = int(state.get("step", 0))
        state["step"] = torch.tensor(step_count + 1.0)
        statistics = {"momentum": gradient, "rows": gradient @ gradient.mT, "columns": gradient.mT @ gradient}
        for name, value in statistics.items():
            state.setdefault(name, torch.zeros_like(value)).lerp_(value, UPDATE_RATES[name])
        if step_count % EIGENBASIS_INTERVAL == 0:
            (rows, left), (columns, right) = (
                _compute_eigenbasis(state[name]) for name in ("rows", "columns")
            )
            power = rows[:, :, None] * columns[:, None] / (rows.sum(1)[:, None, None] + 1e-30)
            state.update(left=left, right=right, power=power / (1 - 0.98 ** (step_count + 1)))
        left, right, power = state["left"], state["right"], state["power"]
        power.lerp_((left.mT @ gradient @ right).square(), 0.03)
        scale = (power + DAMPING * power.mean((1, 2), keepdim=True) + 1e-30).rsqrt()
        matrices.mul_(1 - WEIGHT_DECAY * learning_rate)
        matrices.sub_(left @ (left.mT @ state["momentum"] @ right * scale) @ right.mT, alpha=learning_rate)


def _compute_eigenbasis(covariance: Tensor) -> tuple[Tensor, Tensor]:
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance.double())
    return eigenvalues.clamp(min=0).float(), eigenvectors.float().contiguous()
