"""The optimizer, learning-rate schedule and checkpointing shared by all networks."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from oat_na.execution.atomic import write_atomic
from oat_na.execution.checkpoints import NO_CHECKPOINTS, Checkpoints
from oat_na.execution.progress import logger, track_progress

WARMUP_FRACTION = 0.05  # of the steps, while Adam's moment estimates are still inaccurate
MAX_GRADIENT_NORM = 1.0  # with `noisy_gradients`, bounds the effect of one outlying batch
CHECKPOINT_INTERVAL_S = 3.0


class Trainer:
    """AdamW, with a linear warm-up of the learning rate and a linear decay to zero.

    Parameters
    ----------
    network
        The module to optimize in place.
    step_count
        The length of the schedule.
    learning_rate, weight_decay
        The peak learning rate, and AdamW's decoupled weight decay.
    noisy_gradients
        Clip the gradient norm, and shorten Adam's second-moment average to about 100 steps.

    Attributes
    ----------
    extra_state
        Values of the caller that are saved and restored with each checkpoint.
    """

    def __init__(
        self,
        network: nn.Module,
        step_count: int,
        learning_rate: float,
        weight_decay: float = 0.0,
        noisy_gradients: bool = False,
    ) -> None:
        def compute_rate_factor(step: int) -> float:
            progress = step / step_count
            return min((progress + 1 / step_count) / WARMUP_FRACTION, 1 - progress)

        self.network = network
        self.noisy_gradients = noisy_gradients
        self.optimizer = torch.optim.AdamW(
            network.parameters(),
            learning_rate,
            betas=(0.9, 0.99 if noisy_gradients else 0.999),
            weight_decay=weight_decay,
            fused=True if next(network.parameters()).is_cpu else None,
        )
        self.scheduler = LambdaLR(self.optimizer, compute_rate_factor)
        self.extra_state: dict[str, Any] = {}

    def step(self, loss: Tensor) -> None:
        """Backpropagate the scalar `loss`, and update the parameters and the learning rate."""
        self.optimizer.zero_grad()
        loss.backward()
        if self.noisy_gradients:
            nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.scheduler.step()

    def iterate_epochs(
        self, epoch_count: int, description: str, checkpoints: Checkpoints = NO_CHECKPOINTS
    ) -> Iterator[int]:
        """Drive the caller's training loop, and save checkpoints between its iterations.

        A resumed run is reproducible if the loop draws all its random numbers from torch.

        Parameters
        ----------
        epoch_count
            The number of iterations. Each may call `step` any number of times.
        description
            The label of the progress bar.
        checkpoints
            Where the training state is saved, and restored from if it exists.

        Yields
        ------
        int
            The index of each remaining epoch.
        """
        path = checkpoints.get_path(".pt")
        first_epoch = 0
        if path and path.exists():
            first_epoch = self._load_checkpoint(path)
            logger.info(f"{description} resumes from {first_epoch / epoch_count:.0%}")
        last_save_time = time.monotonic()
        for epoch in track_progress(range(first_epoch, epoch_count), description):
            yield epoch
            if path and time.monotonic() - last_save_time >= CHECKPOINT_INTERVAL_S:
                self._save_checkpoint(path, next_epoch=epoch + 1)
                last_save_time = time.monotonic()

    def _save_checkpoint(self, path: Path, next_epoch: int) -> None:
        state = {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict(),
            "rng": torch.get_rng_state(),
            "extra": self.extra_state,
            "next_epoch": next_epoch,
        }
        with write_atomic(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(state, file)

    def _load_checkpoint(self, path: Path) -> int:
        """Restore the training state, and return the index of the next epoch."""
        state = torch.load(path, "cpu", weights_only=True)
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.scheduler.load_state_dict(state["scheduler"])
        torch.set_rng_state(state["rng"])
        self.extra_state.update(state["extra"])
        return state["next_epoch"]
