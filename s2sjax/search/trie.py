"""A list of allowed outputs as a trie, which says what may follow each prefix (De Cao et al. 2021)."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, UInt32

Nodes = Int[Array, "batch beam"]
Bits = UInt32[Array, "batch beam words"]  # bit i of word w stands for the token 32 w + i

_FEW = 16  # the most children that a node has without a mask of its own


class Trie(NamedTuple):
    """Nodes are numbered level by level from the root, 0, so a node's children lie together, by token.

    No step depends on the size of the list: a node's children are a few tokens, or else a stored mask.
    """

    tokens: Int[Array, " node"]  # that lead to each node
    firsts: Int[Array, " node"]  # the children of n are the nodes from firsts[n] up to firsts[n + 1]
    mask_rows: Int[Array, " node"]  # 0, an empty mask, for a node with few children
    masks: UInt32[Array, "mask words"]

    @staticmethod
    def of(outputs: Sequence[Sequence[int]], vocab_size: int) -> "Trie":
        """Builds the trie of outputs that finish with the end token. Near sizes share a shape."""
        lengths = np.fromiter(map(len, outputs), np.int64)
        flat, places = (
            np.fromiter(itertools.chain.from_iterable(outputs), np.int64),
            lengths.cumsum() - lengths,
        )
        nodes, count, levels = np.zeros_like(places), 1, []
        for depth in range(lengths.max()):
            nodes, places, lengths = (each[lengths > depth] for each in (nodes, places, lengths))
            level, ranks = np.unique(nodes * vocab_size + flat[places + depth], return_inverse=True)
            nodes, count = count + ranks, count + len(level)
            levels.append(level)
        parents, tokens = np.divmod(np.concatenate(levels), vocab_size)

        size = _roomy(count + 1)
        firsts = 1 + np.searchsorted(parents, np.arange(size))
        has_many = np.bincount(parents, minlength=size) > _FEW
        mask_rows = has_many.cumsum() * has_many
        masks = np.zeros((_roomy(mask_rows.max() + 1), -(-vocab_size // 32)), np.uint32)
        np.bitwise_or.at(masks, (mask_rows[parents], tokens // 32), (1 << tokens % 32).astype(np.uint32))
        masks[0] = 0
        tables: Any = (
            each.astype(np.int32) for each in (np.pad(tokens, (1, size - count)), firsts, mask_rows)
        )
        return Trie(*tables, masks)  # type: ignore[call-arg, arg-type]

    def allowed(self, nodes: Nodes) -> Bits:
        """The tokens that may follow each node."""
        firsts, mask_rows = _read(self.firsts, nodes), _read(self.mask_rows, nodes)
        children = firsts[..., None] + jnp.arange(_FEW)
        listed = (children < _read(self.firsts, nodes + 1)[..., None]) & (mask_rows == 0)[..., None]
        tokens, (batch, beams) = _read(self.tokens, children), nodes.shape
        places = (jnp.arange(batch)[:, None, None], jnp.arange(beams)[:, None], tokens // 32)
        return _read(self.masks, mask_rows).at[places].add(jnp.where(listed, _bit(tokens), 0))

    def child(self, nodes: Nodes, tokens: Int[Array, "batch beam"]) -> Nodes:
        """The node that each allowed token leads to, found by counting the allowed ones below it."""
        bits, word = self.allowed(nodes), tokens[..., None] // 32
        words = jnp.arange(bits.shape[-1])
        below = jnp.where(words == word, bits & (_bit(tokens[..., None]) - 1), bits * (words < word))
        return _read(self.firsts, nodes) + jax.lax.population_count(below).sum(-1, dtype=jnp.int32)


def unpacked(bits: Bits, vocab: int) -> Bool[Array, "batch beam vocab"]:
    """One flag for each token. A copying model's extra ids are never allowed."""
    flags = (bits[..., None] & _bit(jnp.arange(32)) > 0).reshape(*bits.shape[:2], -1)[..., :vocab]
    return jnp.pad(flags, ((0, 0), (0, 0), (0, vocab - flags.shape[-1])))


def _bit(tokens: Array) -> Array:
    return jnp.uint32(1) << (tokens % 32).astype(jnp.uint32)


def _read(table: Array, places: Array) -> Array:
    return jnp.take(table, places, axis=0, mode="clip")  # a dead beam may be anywhere


def _roomy(size: int) -> int:
    return max(64, 1 << int(size - 1).bit_length())
