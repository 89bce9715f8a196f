"""Reads the lowered program."""

import re
from functools import partial

import jax
import numpy as np
import pytest

from s2sjax.cloud.plan.costs import kernels_per_step, loops
from s2sjax.data.tokenizers.trained import SPECIALS
from s2sjax.inference.placement import on_mesh
from s2sjax.inference.precision import at_precision
from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig
from s2sjax.search import refill
from s2sjax.search.run import search
from tests import toys
from tests.models.zoo import CONFIGS, randomised, transformer

BATCH, BEAMS, SOURCE, VOCAB = 7, 3, 13, 5003


STRATEGIES = [
    {"beam_size": BEAMS},
    {"beam_size": BEAMS, "beam_rule": "textbook", "no_repeat_ngram": 2, "repetition_penalty": 1.2},
    {"beam_size": BEAMS, "terms": [[(5, 6)]], "prefixes": [(7,)] * BATCH, "banned_phrases": [[8, 9]]},
    {"strategy": "greedy"},
    {"strategy": "sample", "top_p": 0.9},
    {"strategy": "sample", "top_k": 5},
]


def lowered(name, precision="float32", platform="tpu", **options):
    """As the engine would compile it, in a process that has asked for no precision of its own."""
    model = at_precision(randomised(CONFIGS[name], vocab=VOCAB), precision)
    program = on_mesh(
        partial(search, specials=SPECIALS), jax.sharding.Mesh(np.array(jax.devices()[:1]), "batch")
    )
    with jax.default_matmul_precision("default"):
        traced = jax.jit(program).trace(
            model, *toys.job(model, [[5, 6]], 20, rows=BATCH, length=SOURCE, **options)
        )
        return traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("name", "encoder_loops", "options"),
    [*(("relative positions", 0, each) for each in STRATEGIES), ("recurrent pointer", 2, STRATEGIES[0])],
    ids=str,
)
def test_a_search_for_a_tpu_is_one_program_with_one_loop_and_no_call_to_the_host(
    name, encoder_loops, options
):
    program = lowered(name, **options)
    assert program.count("func.func public") == 1
    assert program.count("stablehlo.while") == 1 + encoder_loops
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)|@s2sjax_", program)
    # It takes token ids in and gives token ids out, so the encoder and the ranking are inside.
    signature = next(line for line in program.splitlines() if "func.func public" in line)
    assert f"tensor<{BATCH}x{SOURCE}xi32>" in signature and f"-> (tensor<{BATCH}x1x20xi32>" in signature


def test_t5_smalls_refilled_search_on_an_h100_has_one_loop_of_at_most_156_kernels(h100s):
    half = transformer(layers=6, heads=8, feedforward=2048, positions="relative", rms_norm=True, bias=False)
    half["scale_attention"] = False
    config = {"width": 512, "encoder": half, "decoder": half, "scale_embeddings": False, "scale_output": True}
    model = abstract_model(ModelConfig.parse(config), 32128, 2)
    assert sum(leaf.size for leaf in jax.tree.leaves(model)) == 60_506_624
    request, rules = toys.job(
        model, [[5]], 64, rows=32, length=32, prefixes=[()] * 32, beam_rule="transformers"
    )
    pool = jax.eval_shape(partial(refill.empty_pool, specials=SPECIALS), model, request, rules)
    given = (model, pool, np.zeros(32, bool), refill.Pause(np.int32(1), np.int32(1)), rules)
    on = jax.sharding.SingleDeviceSharding(h100s[0])
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=on), given)
    program = on_mesh(
        partial(refill.advance, specials=SPECIALS), jax.sharding.Mesh(np.array(h100s[:1]), "batch")
    )
    compiled = jax.jit(program, donate_argnums=1).lower(*shapes).compile()
    assert loops(compiled.as_text()) == 1 and 60 < kernels_per_step(compiled.as_text()) <= 156
    pool_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(pool))
    assert compiled.memory_analysis().temp_size_in_bytes < pool_bytes / 2  # so its caches are not copied


def products(program):
    found = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert len(found) > 8
    return found


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_float32_is_multiplied_as_float32_and_bfloat16_as_bfloat16(platform):
    assert all("[HIGHEST, HIGHEST]" in line for line in products(lowered("transformer", "float32", platform)))
    narrow = products(lowered("transformer", "bfloat16", platform))
    assert all(re.search(r": \(tensor<\w+xbf16>, tensor<\w+xbf16>\)", line) for line in narrow)


def test_the_memory_is_not_copied_for_each_beam():
    [loop] = re.findall(r"stablehlo\.while.*", lowered("transformer", beam_size=BEAMS))
    shapes = [list(map(int, shape.split("x"))) for shape in re.findall(r"tensor<([\dx]+)xf32>", loop)]
    key_size, width = 4, 8
    memories = [shape for shape in shapes if SOURCE in shape and {key_size, width} & set(shape)]
    assert [BATCH, 2, SOURCE, key_size] in memories
    assert not any(BEAMS in shape[1:] or BATCH * BEAMS in shape for shape in memories)
