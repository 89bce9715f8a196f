"""Makes a source and a target of raw text: by span corruption, by prefix LM, or by UL2's mixture of them.

The first two are from Raffel et al. 2020 (sections 3.1.4 and 3.3), and the third from Tay et al. 2022.
"""

import bisect
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from s2sjax.data.text_config import TextConfig
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.errors import UserError

Ids = Int[np.ndarray, " tokens"]
Mask = Bool[np.ndarray, " tokens"]  # true on noise

MODES = R_MODE, S_MODE, X_MODE = "[NLU]", "[S2S]", "[NLG]"  # as the released UL2 spells them


class Extremes(NamedTuple):
    """The most that a denoiser can make of a text."""

    source: int
    target: int
    sentinels: int


class Spans(NamedTuple):
    """Hides spans of `mean` tokens, which are `density` of the text."""

    density: float
    mean: float
    mode: str = ""

    def mask(self, length: int, random: np.random.Generator) -> Mask:
        """Draws spans that may lie anywhere, both ends included.

        Counts are rounded at random, so that the share and the mean hold for any length. T5's own mask
        always ends on noise, and is the same for all texts of a length under 30.
        """
        expected = length * self.density
        if expected < self.mean:  # too short for a whole span, so only some texts get one
            expected = self.mean * (random.random() < expected / self.mean)
        noise = min(int(expected + random.random()), length - 1)
        spans = min(max(int(noise / self.mean + random.random()), 1), noise, length - noise + 1)
        mask = np.zeros(length, bool)
        if spans:
            cuts = np.sort(random.choice(noise - 1, spans - 1, replace=False)) + 1
            kept_before = np.sort(random.choice(length - noise + 1, spans, replace=False))
            mask[np.arange(noise) + kept_before.repeat(np.diff([0, *cuts, noise]))] = True
        return mask

    def extremes(self, length: int) -> Extremes:
        expected = length * self.density
        counts = (math.floor(max(expected, self.mean)), math.ceil(max(expected, self.mean)))
        spans = [math.ceil(noise / self.mean) for noise in counts]
        source = length if expected < self.mean else length - counts[0] + spans[0]
        return Extremes(source, counts[1] + spans[1], spans[1])


class Suffix(NamedTuple):
    """Hides the end of the text, which is `density` of it on average. A `marked` one has a sentinel."""

    density: float
    marked: bool = False
    mode: str = ""

    def mask(self, length: int, random: np.random.Generator) -> Mask:
        return np.arange(length) >= length - random.integers(1, self._most_noise(length), endpoint=True)

    def extremes(self, length: int) -> Extremes:
        return Extremes(length - 1 + self.marked, self._most_noise(length) + self.marked, self.marked)

    def _most_noise(self, length: int) -> int:
        return max(1, round(2 * self.density * length) - 1)


Denoiser = Spans | Suffix


def denoisers(config: TextConfig) -> list[Denoiser]:
    """Lists the denoisers of a corpus's objective, which are drawn equally often."""
    if config.objective == "span-corruption":
        return [Spans(config.noise_density, config.mean_span)]
    if config.objective == "prefix-lm":
        return [Suffix(0.5)]
    # Table 1 of Tay et al. Their rows have 512 tokens, and a short one has less noise than a long span.
    spans = [(0.15, 3, R_MODE), (0.15, 8, R_MODE), (0.5, 3, X_MODE), (0.5, 8, X_MODE)]
    spans += [(0.15, 64, X_MODE), (0.5, 64, X_MODE)]
    fitted = (Spans(share, min(mean, max(3, share * config.length)), mode) for share, mean, mode in spans)
    return [*fitted, Suffix(0.25, marked=True, mode=S_MODE)]


def with_sentinels(text: Ids, mask: Mask, sentinels: Ids) -> tuple[Ids, Ids]:
    """Puts a sentinel in place of each span of the source, and before that span in the target."""
    opens = mask & ~np.concatenate([[False], mask[:-1]])
    source, used = text.copy(), sentinels[: opens.sum()]
    source[opens] = used
    return source[opens | ~mask], np.insert(text[mask], np.flatnonzero(opens[mask]), used)


def row_shape(config: TextConfig) -> tuple[int, int]:
    """The lengths of a batch's sources and targets, if a text is framed by the end token alone."""
    own = denoisers(config)
    length = min(_longest_text(each, config.length - 1 - bool(each.mode)) for each in own)
    return config.length, max(each.extremes(length).target for each in own) + 1


def _longest_text(denoiser: Denoiser, room: int) -> int:
    """Finds the most tokens whose source is sure to fit in `room`."""
    lengths = range(1, 64 * max(room, 0))
    return bisect.bisect_right(lengths, room, key=lambda length: denoiser.extremes(length).source)


class Denoising:
    """A corpus's objective, in the ids of one tokenizer. `prefix` opens a source, before the corpus's own."""

    def __init__(self, config: TextConfig, tokenizer: Tokenizer, prefix: str = "") -> None:
        self._denoisers, self._sentinels = denoisers(config), np.array(tokenizer.sentinels, np.int32)
        end = tokenizer.specials.end
        openings = [f"{prefix}{config.prefix}{each.mode}".strip() for each in self._denoisers]
        self._frames = [_frame(source.ids, end) for source in tokenizer.encode_sources(openings)]
        self._target_frame = _frame(tokenizer.encode_targets([""])[0], end)

        rooms = (config.length - sum(map(len, frame)) for frame in self._frames)
        self.text_length = min(map(_longest_text, self._denoisers, rooms))
        if self.text_length < 4:
            raise UserError(f"{config.name}: a length of {config.length} leaves no room after the prefix")
        extremes = [each.extremes(self.text_length) for each in self._denoisers]
        self.source_length = config.length
        self.target_length = max(each.target for each in extremes) + sum(map(len, self._target_frame))
        if (needed := max(each.sentinels for each in extremes)) > len(self._sentinels):
            has = f"has {len(self._sentinels)}; lower length, or in a new model raise tokenizer.sentinels"
            raise UserError(
                f"{config.name}: {config.objective} needs {needed} sentinels such as <extra_id_0>, and the "
                f"vocabulary {has if len(self._sentinels) else 'has none; prefix-lm needs none'}"
            )

    def __call__(self, text: Ids, random: np.random.Generator) -> tuple[Ids, Ids]:
        """Makes a source and a target of at most `text_length` tokens of text."""
        chosen = random.integers(len(self._denoisers))
        denoiser, (opening, closing) = self._denoisers[chosen], self._frames[chosen]
        mask = denoiser.mask(len(text), random)
        if isinstance(denoiser, Suffix) and not denoiser.marked:
            source, target = text[~mask], text[mask]
        else:
            source, target = with_sentinels(text, mask, self._sentinels)
        before, after = self._target_frame
        return np.concatenate([opening, source, closing]), np.concatenate([before, target, after])


def _frame(ids: list[int], end: int) -> tuple[Ids, Ids]:
    """Cuts an encoded text where more text would go: before its end token, if it has one."""
    place = len(ids) - 1 - ids[::-1].index(end) if end in ids else len(ids)
    return np.array(ids[:place], np.int32), np.array(ids[place:], np.int32)
