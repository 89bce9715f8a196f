"""Reads the lowered program."""

import re

import pytest

from s2sjax.data.tokenizers.trained import SPECIALS
from s2sjax.search.config import SearchConfig
from s2sjax.search.run import search
from tests import toys
from tests.models.zoo import CONFIGS, randomised

BATCH, BEAMS, SOURCE, VOCAB = 7, 3, 13, 5003


def lowered(name, **options):
    model, request = randomised(CONFIGS[name], vocab=VOCAB), toys.request([[5, 6]], 2, BATCH, SOURCE)
    return search.lower(model, request, SearchConfig.parse(options), SPECIALS, 20).as_text()


@pytest.mark.parametrize("name", ["transformer", "bahdanau", "recurrent pointer"])
@pytest.mark.parametrize(
    "options", [{"beam_size": BEAMS}, {"strategy": "greedy"}, {"strategy": "sample", "top_p": 0.9}], ids=str
)
def test_a_search_is_one_program_with_a_loop_and_no_call_to_the_host(name, options):
    program = lowered(name, **options)
    assert program.count("func.func public") == 1 and "stablehlo.while" in program
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)", program)
    # It takes token ids in and gives token ids out, so the encoder and the ranking are inside.
    signature = next(line for line in program.splitlines() if "func.func public" in line)
    assert f"tensor<{BATCH}x{SOURCE}xi32>" in signature and f"-> (tensor<{BATCH}x1x20xi32>" in signature
    ranked = re.findall(r"(?:top_k|@sort\w*|@argsort\w*)\(.*?tensor<(?:\d+x)*(\d+)x[fi]32>", program)
    assert ranked or options.get("strategy") == "sample"
    assert all(int(size) < VOCAB / 10 for size in ranked)


def test_the_memory_is_not_copied_for_each_beam():
    shapes = [
        list(map(int, shape.split("x")))
        for shape in re.findall(r"tensor<([\dx]+)xf32>", lowered("transformer", beam_size=BEAMS))
    ]
    key_size, width = 4, 8
    memories = [shape for shape in shapes if SOURCE in shape and {key_size, width} & set(shape)]
    assert [BATCH, 2, SOURCE, key_size] in memories
    assert not any(BEAMS in shape[1:] or BATCH * BEAMS in shape for shape in memories)
