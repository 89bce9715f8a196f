"""The peers of the training benchmark, and the configs that they can follow."""

from typing import Any

from s2sjax.errors import UserError
from s2sjax.models.config import ModelConfig
from s2sjax.training.config import TrainConfig
from s2sjax.training.run_config import RunConfig

PEERS = {"torch": "torch_trainer:Torch"}

_FREE_IN_MODEL = {"width", "dropout"}
_FREE_IN_HALF = {"transformer": {"layers", "heads", "feedforward", "norm"}, "gru": {"hidden"}}
_FIXED_IN_TRAIN = {"optimizer", "accumulate", "average_decay", "scheduled_sampling"}


def check_peer(peer: str, config: RunConfig) -> None:
    """Refuses a config under which the peer would do other work than we do."""
    if peer not in PEERS:
        raise UserError(f"unknown peer {peer!r}; the peers are {', '.join(PEERS)}")
    if not isinstance(config.model, ModelConfig):
        raise UserError(f"the {peer} peer has no pretrained models")
    kind = "transformer" if config.model.decoder.kind == "transformer" else "gru"
    plain = ModelConfig.parse({"preset": "transformer-tiny" if kind == "transformer" else "gru-attention"})
    halves = {"encoder", "decoder"}
    sections: list[tuple[str, Any, Any, set[str]]] = [
        ("model", config.model, plain, _FREE_IN_MODEL | halves),
        ("model.encoder", config.model.encoder, plain.encoder, _FREE_IN_HALF[kind]),
        ("model.decoder", config.model.decoder, plain.decoder, _FREE_IN_HALF[kind]),
        ("train", config.train, TrainConfig(), set(TrainConfig.model_fields) - _FIXED_IN_TRAIN),
    ]
    for name, given, wanted, free in sections:
        for key, value in wanted:
            if key not in free and getattr(given, key) != value:
                raise UserError(
                    f"the {peer} peer needs {name}.{key} to be {value}, not {getattr(given, key)}"
                )
