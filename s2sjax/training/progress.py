"""Where a run stands. Every checkpoint holds it, so that a resumed run logs and stops as it would have."""

import math
from dataclasses import dataclass, field
from typing import Any

from s2sjax.training.config import TrainConfig


@dataclass
class Progress:
    step: int = 0
    tokens: int = 0  # target tokens trained on, without padding
    seconds: float = 0.0  # spent on steps, their compilation included
    stalled: float = 0.0  # of those seconds, spent waiting for a batch
    gradient_norm: float = 0.0  # of the last step
    positions: dict[str, Any] = field(default_factory=dict)  # how far each lane of raw text has read
    # Since the last logged step.
    recent_loss: float = 0.0
    recent_tokens: int = 0
    recent_seconds: float = 0.0
    recent_stalled: float = 0.0
    # Of validation. Scores are such that higher is better.
    best_step: int | None = None
    best_score: float | None = None
    stale: int = 0  # validations since the best
    validation_due: bool = False  # this step was saved, and has yet to be validated and logged
    first_score: float | None = None  # of a pretrained model, before any step

    def add_step(self, loss: float, tokens: int, gradient_norm: float, seconds: float) -> None:
        self.step += 1
        self.gradient_norm = gradient_norm
        self.tokens += tokens
        self.seconds += seconds
        self.recent_loss += loss * tokens
        self.recent_tokens += tokens
        self.recent_seconds += seconds

    def add_stall(self, seconds: float) -> None:
        self.stalled += seconds
        self.recent_stalled += seconds

    def take_recent(self) -> dict[str, float]:
        """Returns the means since the last logged step, and starts them anew."""
        figures = {
            "loss": self.recent_loss / self.recent_tokens,
            "tokens_per_second": self.recent_tokens / self.recent_seconds,
            "input_stall": self.recent_stalled / self.recent_seconds,
        }
        self.recent_loss, self.recent_tokens, self.recent_seconds, self.recent_stalled = 0.0, 0, 0.0, 0.0
        return figures

    def add_validation(self, config: TrainConfig, figures: dict[str, float]) -> None:
        if 0 < config.coverage_from >= self.step:
            return  # the model that was asked for does not exist yet
        score = -figures["loss"] if config.select_by == "loss" else figures[config.select_by]
        if not math.isfinite(figures.get("loss", 0) + score):  # finite weights can still overflow
            self.stale += 1
        elif self.step == 0:
            self.first_score = score
        elif self.best_score is None or score > self.best_score:
            self.best_step, self.best_score, self.stale = self.step, score, 0
        else:
            self.stale += 1

    def summary(self) -> dict[str, Any]:
        """Returns what `results.json` says of the training."""
        return {
            "steps": self.step,
            "best_step": self.best_step,
            "train_seconds": round(self.seconds, 1),
            "train_tokens_per_second": round(self.tokens / self.seconds),
            "input_stall": round(self.stalled / self.seconds, 5),
        }

    def is_no_better_than_at_first(self) -> bool:
        return self.first_score is not None and (self.best_score or 0) <= self.first_score

    def is_out_of_patience(self, config: TrainConfig) -> bool:
        return config.patience is not None and self.stale >= config.patience
