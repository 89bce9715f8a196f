"""Compares what a part found with what the CPU's plain path finds in float32."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from s2sjax.bench.suite.plan import SENTENCE, Part

# In nats a token. float32's limits leave room for another order of summing, and none for TF32 in decoding.
_LOG_PROB_LIMITS = {"float32": 1e-4, "bfloat16": 0.03, "int8": 0.1}
_LOSS_LIMITS = {"float32": 2e-3, "bfloat16": 0.05}
_NEAR_TIES = 1

Check = dict[str, Any]


def check_decoding(
    part: Part,
    found: Mapping[str, Any],
    expected: Mapping[str, Any],
    rescore: Callable[[Sequence[Sequence[int]]], Sequence[float]],
) -> list[Check]:
    """Checks lengths, log-probabilities and outputs. A peer ranks in its own way, so only its lengths."""
    checks = [_check("tokens more or fewer than asked for", _distance(found["extra_tokens"], 0), 0)]
    if part.packages or not checks[0]["passed"]:
        return checks
    error = _distance(found["log_probs"], rescore(found["ids"])) / SENTENCE
    checks.append(_check("error in log-probability", error, _LOG_PROB_LIMITS[part.precision]))
    if part.precision == "float32":
        checks.append(_check("outputs that differ", differing(found, expected), _NEAR_TIES))
    return checks


def check_training(part: Part, found: Mapping[str, Any], expected: Mapping[str, Any]) -> list[Check]:
    """Checks the first losses, which also tests the gradients and the optimiser, and our gradients' norms."""
    error = _distance(found["losses"], expected["losses"])
    checks = [_check("error in loss", error, _LOSS_LIMITS[part.precision])]
    if not part.packages:
        broken = int(np.count_nonzero(~np.isfinite(found["gradient_norms"])))
        checks.append(_check("the number of gradients that are not finite", broken, 0))
    return checks


def differing(found: Mapping[str, Any], expected: Mapping[str, Any]) -> int:
    return sum(one != other for one, other in zip(found["outputs"], expected["outputs"], strict=True))


def _distance(found: Any, expected: Any) -> float:
    return float(np.abs(np.subtract(found, expected)).max())


def _check(name: str, value: float, limit: float) -> Check:
    return {"name": name, "value": value, "limit": limit, "passed": value <= limit}  # which NaN does not
