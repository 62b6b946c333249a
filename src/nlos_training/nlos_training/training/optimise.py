"""The training loop and its optimizer."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from multiprocessing import parent_process

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from tqdm import tqdm

from nlos_training.machine import map_in_background
from nlos_training.training.checkpoint import Checkpoint, LossRecord

WARMUP_STEPS, LOG_INTERVAL_STEPS = 30, 50
MAX_GRADIENT_NORM = 2.0
# Adam's learning rate relative to Muon's.
ADAM_RATE_FACTOR = 0.2
# A plateau is this many epochs in which the best validation loss falls by less than this fraction.
# The fraction is small because a cross-entropy of grey images is mostly their constant entropy.
PLATEAU_EPOCHS, MIN_IMPROVEMENT = 3, 1e-4
# Each plateau multiplies the learning rate by PLATEAU_RATE_FACTOR; the last one ends the training.
PLATEAU_RATE_FACTOR, MAX_PLATEAUS = 0.25, 3


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalized updates, which fits small networks in fewer steps than Adam.

    `torch.optim.Muon` always computes in bfloat16, which many CPUs only emulate.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, dtype: torch.dtype) -> None:
        self._dtype = dtype
        super().__init__([{"params": list(matrices)}], {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in (matrix for matrix in group["params"] if matrix.grad is not None):
                momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
                update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.08), 0.92)
                is_tall = update.shape[0] > update.shape[1]
                update = ((update.T if is_tall else update) / (update.norm() + 1e-12)).to(self._dtype)
                for _ in range(4):  # Newton-Schulz iteration
                    gram = update @ update.T
                    polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                    update = torch.addmm(update, polynomial, update, beta=3.4445)
                matrix.mul_(1 - 0.05 * group["lr"]).sub_(update.T if is_tall else update, alpha=group["lr"])


def get_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16() -> bool:
    """Return whether the device multiplies bfloat16 natively, which is up to 4 times as fast as float32."""
    if get_device().type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def run_concurrently[First, Second](
    first: Callable[[], First], second: Callable[[], Second]
) -> tuple[First, Second]:
    """Run two jobs in one process each: small networks gain little from more threads."""
    if get_device().type == "cuda":  # a CUDA context does not survive fork
        with limit_threads():
            return first(), second()
    with limit_threads(), map_in_background(lambda _: second(), [None], 1) as results:
        return first(), next(results)


@contextmanager
def limit_threads() -> Iterator[None]:
    """Use one thread, so that results, including their rounding, do not depend on the number of cores."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(thread_count)


def iterate_minibatches(tensors: Sequence[Tensor], size: int) -> Iterator[list[Tensor]]:
    """Yield shuffled minibatches of the rows of `tensors` endlessly, on the training device."""
    tensors = [tensor.to(get_device()) for tensor in tensors]
    # A separate generator makes the order reproducible when training resumes from a checkpoint.
    generator = torch.Generator().manual_seed(int(torch.randint(2**31, ())))
    while True:
        order = torch.randperm(len(tensors[0]), generator=generator).to(get_device())
        for index in order.split(size)[: max(len(order) // size, 1)]:
            yield [tensor[index] for tensor in tensors]


def count_plateaus(log: Sequence[LossRecord]) -> int:
    best_loss, stalled_epochs, plateau_count = math.inf, 0, 0
    for record in log:
        if record.validation_loss < best_loss * (1 - MIN_IMPROVEMENT):
            best_loss, stalled_epochs = record.validation_loss, 0
        elif (stalled_epochs := stalled_epochs + 1) == PLATEAU_EPOCHS:
            plateau_count, stalled_epochs = plateau_count + 1, 0
    return plateau_count


def train_network(
    network: nn.Module,
    compute_loss: Callable[..., Tensor],
    minibatches: Iterator[Sequence[Tensor]],
    steps: int,
    title: str,
    rate: float = 0.02,
    half: bool = False,
    *,
    checkpoint: Checkpoint | None = None,
    validation: Sequence[Tensor] = (),
    log_interval: int = LOG_INTERVAL_STEPS,
    stop_on_plateau: bool = False,
) -> None:
    """Minimize `compute_loss(*minibatch)` for `steps` steps, with a linearly decaying learning `rate`.

    With `half`, matrices are multiplied in bfloat16 where that is faster; the weights stay float32.
    The loss of the `validation` minibatch is logged every `log_interval` steps. With `stop_on_plateau`, it
    also controls the learning rate, and `steps` is an upper bound.
    """
    half, device = half and has_bfloat16(), get_device()
    network.to(device).train()
    optimizers = _build_optimizers(network, rate, torch.bfloat16 if half else torch.float32)
    minibatches = iter(minibatches)
    minibatch = next(minibatches)  # seeds the shuffle before the checkpoint restores the global generator
    log = checkpoint.restore_state(network, optimizers) if checkpoint else []
    start_step = log[-1].step if log else 0
    if 0 < start_step < steps:
        minibatch = next(islice(minibatches, start_step - 1, None))
    losses, plateau_count = [], count_plateaus(log) if stop_on_plateau else 0
    # A second process would draw its progress bar over the first one's.
    is_hidden = True if parent_process() else None
    for step in tqdm(
        range(start_step, steps), title, steps, initial=start_step, mininterval=1, disable=is_hidden
    ):
        if plateau_count >= MAX_PLATEAUS:
            break
        rate_factor = min((step + 1) / WARMUP_STEPS, 1 - step / steps) * PLATEAU_RATE_FACTOR**plateau_count
        network.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, half):
            loss = compute_loss(*minibatch)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * rate_factor
            optimizer.step()
        losses.append(loss.detach())
        minibatch = next(minibatches)
        if (step + 1) % log_interval == 0 or step + 1 == steps:
            validation_loss = _validate(network, compute_loss, validation) if validation else math.nan
            log.append(LossRecord(step + 1, float(torch.stack(losses).mean()), validation_loss))
            losses, plateau_count = [], count_plateaus(log) if stop_on_plateau else 0
            if checkpoint and checkpoint.is_due:
                checkpoint.save_state(network, optimizers, log)
    if checkpoint:
        checkpoint.save_state(network, optimizers, log)
    network.cpu().eval()


def _build_optimizers(network: nn.Module, rate: float, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Muon takes the hidden weight matrices; Adam takes narrow layers, image-sized layers and the rest."""
    parameters = [p for p in network.parameters() if p.requires_grad]
    matrices = {p for p in parameters if p.ndim == 2 and min(p.shape) >= 32 and max(p.shape) <= 512}
    return [
        Muon([p for p in parameters if p in matrices], rate, dtype),
        torch.optim.Adam([p for p in parameters if p not in matrices], rate * ADAM_RATE_FACTOR, fused=True),
    ]


@torch.no_grad()
def _validate(network: nn.Module, compute_loss: Callable[..., Tensor], minibatch: Sequence[Tensor]) -> float:
    network.eval()
    loss = float(compute_loss(*(tensor.to(get_device()) for tensor in minibatch)))
    network.train()
    return loss
