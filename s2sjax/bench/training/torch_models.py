"""The Transformer and the attention GRU in PyTorch, on our weights, so that both sides do the same sums."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Side(NamedTuple):
    ids: Tensor
    segments: Tensor
    positions: Tensor


class _Model:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        self.config, self.weights = config, weights

    def embed(self, side: Side) -> Tensor:
        return F.embedding(side.ids, self.weights["embedding.table"]) * self.config["width"] ** 0.5

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def dropout(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.config["dropout"])

    def summed_loss(self, features: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        logits = F.linear(features, self.weights["embedding.table"]).float()
        return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)


class Transformer(_Model):
    compiled = ("features",)

    def features(self, source: Side, inputs: Side) -> Tensor:
        def same(queries: Side, keys: Side) -> Tensor:
            # Padding may see anything, since a row with nothing to see would be NaN.
            own = queries.segments[:, None, :, None]
            return (own == keys.segments[:, None, None]) | (own == 0)

        memory = self._stack("encoder", source, same(source, source))
        return self._stack("decoder", inputs, same(inputs, inputs).tril(), memory, same(inputs, source))

    def _stack(
        self, half: str, side: Side, visible: Tensor, memory: Any = None, in_memory: Any = None
    ) -> Tensor:
        config, width = self.config[half], self.config["width"]
        angles = side.positions[..., None] / 10000 ** (
            torch.arange(0, width, 2, device=visible.device) / width
        )
        x = self.dropout(self.embed(side) + torch.cat([angles.sin(), angles.cos()], -1))

        def attend(y: Tensor, name: str, source: Tensor | None, mask: Tensor) -> Tensor:
            source = y if source is None else source
            heads = [
                self.linear(f"{name}.{part}", rows).unflatten(-1, (config["heads"], -1)).transpose(1, 2)
                for part, rows in (("query", y), ("key", source), ("value", source))
            ]
            mixed = F.scaled_dot_product_attention(heads[0], heads[1], heads[2], mask)
            return self.linear(f"{name}.output", mixed.transpose(1, 2).flatten(2))

        def feed_forward(y: Tensor, name: str) -> Tensor:
            return self.linear(f"{name}.down", self.linear(f"{name}.up", y).relu())

        def residual(x: Tensor, name: str, sublayer: Callable[..., Tensor], *arguments: Any) -> Tensor:
            if config["norm"] == "pre":
                return x + self.dropout(sublayer(self._norm(f"{name}.norm", x), *arguments))
            return self._norm(f"{name}.norm", x + self.dropout(sublayer(x, *arguments)))

        for depth in range(config["layers"]):
            at = f"{half}.layers.{depth}"
            x = residual(x, f"{at}.self_residual", attend, f"{at}.self_attention", None, visible)
            if memory is not None:
                x = residual(x, f"{at}.cross_residual", attend, f"{at}.cross_attention", memory, in_memory)
            x = residual(x, f"{at}.feedforward.residual", feed_forward, f"{at}.feedforward")
        return self._norm(f"{half}.final_norm", x) if config["norm"] == "pre" else x

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self.weights[f"{name}.scale"], self.weights[f"{name}.bias"])


class AttentionGRU(_Model):
    """Bahdanau's model. It cannot use `torch.nn.GRU`, which resets after its matmul, unlike Cho's cell."""

    compiled = ("encoder_step", "decoder_step")  # compiling a whole loop over time would unroll it

    def features(self, source: Side, inputs: Side) -> Tensor:
        real, x = source.segments > 0, self.dropout(self.embed(source))
        passes = [self._read(f"encoder.layers.0.{way}", x, real, backwards=bool(way)) for way in range(2)]
        states, last = (torch.cat(parts, -1) for parts in zip(*passes, strict=True))
        keys, h = (
            self.linear("decoder.attention.score.key", states),
            self.linear("decoder.bridge", last).tanh(),
        )
        y, hiddens, contexts = self.dropout(self.embed(inputs)), [], []
        for projected in self.linear("decoder.cells.0.project", y.transpose(0, 1)).unbind():
            h, context = self.decoder_step(h, projected, keys, states, real)
            hiddens.append(h)
            contexts.append(context)
        joined = torch.cat([torch.stack(hiddens, 1), torch.stack(contexts, 1), y], -1)
        return self.dropout(torch.maximum(*self.linear("decoder.readout", joined).chunk(2, -1)))

    def encoder_step(
        self, h: Tensor, projected: Tensor, real: Tensor, gates: Tensor, candidate: Tensor
    ) -> Tensor:
        return torch.where(real[:, None], _gru(h, projected, gates, candidate), h)

    def decoder_step(
        self, h: Tensor, projected: Tensor, keys: Tensor, states: Tensor, real: Tensor
    ) -> tuple[Tensor, Tensor]:
        score = "decoder.attention.score"
        energies = (self.linear(f"{score}.query", h)[:, None] + keys).tanh() @ self.weights[f"{score}.v"]
        context = (energies.float().masked_fill(~real, -1e30).softmax(-1)[:, None] @ states)[:, 0]
        projected = projected + self.linear("decoder.feed", context)
        return _gru(h, projected, *self._matrices("decoder.cells.0")), context

    def _read(self, cell: str, x: Tensor, real: Tensor, backwards: bool) -> tuple[Tensor, Tensor]:
        steps = list(zip(self.linear(f"{cell}.project", x.transpose(0, 1)), real.T.contiguous(), strict=True))
        h, states = x.new_zeros(len(x), self.config["encoder"]["hidden"], requires_grad=True), []
        for projected, mask in steps[:: -1 if backwards else 1]:
            states.append(h := self.encoder_step(h, projected, mask, *self._matrices(cell)))
        return torch.stack(states[:: -1 if backwards else 1], 1), h

    def _matrices(self, cell: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{cell}.gates.weight"], self.weights[f"{cell}.candidate.weight"]


def _gru(h: Tensor, projected: Tensor, gates: Tensor, candidate: Tensor) -> Tensor:
    x_gates, x_n = projected.split([len(gates), len(candidate)], -1)
    r, z = torch.addmm(x_gates, h, gates.T).sigmoid().chunk(2, -1)
    n = torch.addmm(x_n, r * h, candidate.T).tanh()
    return n + z * (h - n)
