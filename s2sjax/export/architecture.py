"""A Transformer as other runtimes take it, with checks for what they cannot express."""

import jax
import jax.numpy as jnp
import numpy as np

from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.models.config import ModelConfig, TransformerConfig
from s2sjax.models.weights import named_weights

# Our limit on an output grows with its source. Where there is one limit for all, it is that of this length.
TYPICAL_SOURCE = 256


class Transformer:
    """A model to export, with all its sizes filled in and its weights as NumPy arrays."""

    def __init__(self, bundle: Bundle, runtime: str) -> None:
        self._bundle, self._runtime = bundle, runtime
        config, *others = bundle.members
        if others or not isinstance(config, ModelConfig):
            raise UserError(f"{runtime} has no ensembles; export one model, or use --format stablehlo")
        self.config = config
        self.stacks: dict[str, TransformerConfig] = {}
        self.require("pointer", config.pointer, False)
        self.require("logit_cap", config.logit_cap, None)
        self.require("encoder_width", config.source_width, config.width, when=", as width is")
        for name in ("encoder", "decoder"):
            half = getattr(config, name)
            self.require(f"{name}.kind", half.kind, "transformer")
            key_size = half.key_size or config.width // half.heads
            self.require(f"{name}.value_size", half.value_size or key_size, key_size, when=", as key_size is")
            sizes = {"key_size": key_size, "key_value_heads": half.key_value_heads or half.heads}
            self.stacks[name] = half.model_copy(update=sizes)
        self.require_of_both("qk_norm", False)  # CTranslate2's norms all the heads as one in cross-attention
        self.require_of_both("norm", "pre", "post")
        self.require_of_both("attention_cap", None)
        self.require_of_both("zero_centred_norm", False)
        self.require_of_both("windows", (None,))
        self.weights = {name: np.asarray(weight) for name, weight in named_weights(bundle.model).items()}
        table = self.weights["embedding.table"]
        self.tables = {
            "encoder": self.weights.get("source_embedding.table", table),
            "decoder": table,
            "output": self.weights.get("output.weight", table),
        }

    def require(self, key: str, value: object, *allowed: object, when: str = "") -> None:
        """Refuses a value that the runtime does not allow. `when` says under what condition."""
        if value not in allowed:
            raise UserError(
                f"model.{key} is {_shown(value)}, and {self._runtime} needs "
                f"{' or '.join(map(_shown, allowed))}{when}; --format stablehlo takes any model"
            )

    def require_of_both(self, key: str, *allowed: object, when: str = "") -> None:
        for name, half in self.stacks.items():
            self.require(f"{name}.{key}", getattr(half, key), *allowed, when=when)

    def require_alike(self, *keys: str) -> None:
        for key in keys:
            self.require_of_both(key, getattr(self.stacks["encoder"], key), when=", as in the encoder")

    def positions(self, half: str) -> np.ndarray:
        """Tabulates the position encodings, since every runtime has sinusoids of its own kind."""
        length = self._bundle.source_limit if half == "encoder" else self._bundle.target_limit
        positions = jax.tree.map(jnp.asarray, getattr(self._bundle.model, half).positions)
        positions.norm = None
        return np.asarray(positions.add(jnp.zeros((length, self.config.width)), jnp.arange(length), length))


def _shown(value: object) -> str:
    """Spells a value as YAML does."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(_shown, value))}]"
    return "null" if value is None else str(value).lower()
