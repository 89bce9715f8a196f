"""Named starting points for `model.preset`."""

from typing import Any


def _transformer(width: int, **stack: Any) -> dict[str, Any]:
    half = {"kind": "transformer", **stack}
    return {"width": width, "encoder": half, "decoder": half}


def _recurrent(kind: str, hidden: int, **decoder: Any) -> dict[str, Any]:
    return {
        "width": 128,
        "encoder": {"kind": kind, "hidden": hidden // 2},
        "decoder": {"kind": kind, "hidden": hidden, **decoder},
    }


PRESETS: dict[str, dict[str, Any]] = {
    # Wu et al. 2021's shape, with pre-norm, which trains without a long warm-up.
    "transformer-tiny": _transformer(128, layers=4, heads=4, feedforward=256),
    # Vaswani et al. 2017, table 3.
    "transformer-base": _transformer(512, layers=6, heads=8, feedforward=2048, norm="post"),
    "transformer-big": _transformer(1024, layers=6, heads=16, feedforward=4096, norm="post")
    | {"dropout": 0.3},
    # Small forms of the recurrent classics.
    "gru-attention": _recurrent("gru", 256, attention="bahdanau"),
    "gru-fixed-context": _recurrent("gru", 256, attention="none", feed_context=True),
    "lstm-attention": _recurrent("lstm", 256, attention="luong"),
    "pointer-generator": _recurrent("lstm", 256, attention="luong", score="additive") | {"pointer": True},
}
