"""Files, streams, threads and coroutines share batches."""

import asyncio
import gc
import queue
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

import s2sjax
from s2sjax import UserError
from s2sjax.inference import batches, placement
from s2sjax.inference.jobs import Job, as_request
from s2sjax.inference.placement import decoding_mesh
from s2sjax.inference.shapes import Capacity
from tests.inference.test_generator import SOURCES

PATIENCE = 120  # seconds, after which a test that hangs fails


@pytest.fixture(scope="module")
def model(trained):
    return s2sjax.load(trained, raw=True, batch_size=4)


def row_steps(model):
    return model._generator.scheduler(model._task({})).row_steps()


def wait_until_idle():
    for thread in threading.enumerate():
        if thread.name == "s2sjax search":
            thread.join(PATIENCE)


@pytest.fixture
def gate(monkeypatch):
    """Holds the searches back until it is set, and notes the jobs of each turn."""
    opened, run = threading.Event(), batches.OpenBatch.run
    opened.turns = []

    def held(batch, **options):
        opened.turns.append(batch.jobs)
        assert opened.wait(PATIENCE)
        return run(batch, **options)

    monkeypatch.setattr(batches.OpenBatch, "run", held)
    yield opened
    opened.set()
    wait_until_idle()


def random_call(seed):
    """Sources of several lengths, and options of which some share a batch and some do not."""
    draw = random.Random(seed)
    texts = [" ".join(draw.sample(SOURCES, draw.choice([1, 1, 1, 7]))) for _ in range(draw.randint(1, 5))]
    options = {"min_length": draw.choice([0, 9]), "max_length": draw.randint(10, 24)}
    options |= {"target_prefix": draw.choice(["", "La reine"])}
    sampling = {"temperature": draw.uniform(0.5, 2), "seed": seed}
    return texts, options | draw.choice([sampling, {"alpha": draw.uniform(0, 2)}])


def test_with_random_arrivals_options_cancellations_and_bad_input_each_call_gets_what_it_gets_alone(
    model, trained, monkeypatch
):
    async def call(seed):
        texts, options = random_call(seed)
        await asyncio.sleep(random.Random(seed).uniform(0, 0.3))
        if seed % 10 == 3:
            texts.append("cat " * 2048)
        if seed % 2:
            return await asyncio.to_thread(model.generate, texts, **options)
        answer = model.generate_async(texts, **options)
        return await asyncio.wait_for(answer, seed / 4000 if seed % 3 == 0 else PATIENCE)

    async def calls():
        return await asyncio.gather(*map(call, range(60)), return_exceptions=True)

    answers = asyncio.run(calls())
    monkeypatch.setattr("s2sjax.inference.engine.Engine.refills", False)
    alone = s2sjax.load(trained, raw=True, batch_size=1)
    for seed, answer in enumerate(answers):
        texts, options = random_call(seed)
        if seed % 10 == 3:
            assert isinstance(answer, UserError) and "2,049 tokens" in str(answer)
        elif not (seed % 6 == 0 and isinstance(answer, TimeoutError)):
            assert answer == alone.generate(texts, **options)
    wait_until_idle()
    del answers, answer
    gc.collect()
    assert not any(
        type(each) is Job and each.task.config.raw and each.limit <= 24 for each in gc.get_objects()
    )


def test_callers_with_different_numbers_share_a_batch_and_a_long_queue_holds_up_no_other(model, gate):
    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(model.generate, SOURCES * 2, alpha=0.5)]
        workers = model._generator.scheduler(model._task({}))._workers

        def wait_for(queued):
            while sum(worker.load for worker in workers) < queued and not calls[-1].done():
                time.sleep(0.001)

        wait_for(80)
        calls.append(threads.submit(model.generate, SOURCES[:1], alpha=1.5))
        wait_for(81)
        gate.set()
    assert [len(call.result()) for call in calls] == [80, 1]
    alphas = [{job.task.config.alpha for job in turn} for turn in gate.turns]
    first = alphas.index({0.5, 1.5})
    assert len({job for turn in gate.turns[:first] for job in turn}) < 60


def test_a_live_stream_is_answered_before_its_next_line_comes(model):
    lines = queue.SimpleQueue()
    answers = model.stream(iter(lambda: lines.get(timeout=PATIENCE), None))
    for source, expected in zip(SOURCES[:3], model.generate(SOURCES[:3]), strict=True):
        lines.put(source)
        assert next(answers) == [expected]
    lines.put(None)
    assert list(answers) == []


@pytest.mark.parametrize(("bad", "cause"), [("cat " * 2048, "line 4 has 2,049"), (None, "not a string")])
def test_a_streams_earlier_lines_are_answered_before_a_bad_one_is_refused(model, bad, cause):
    answers = model.stream(iter([*SOURCES[:3], bad, *SOURCES]))
    assert [next(answers)[0] for _ in range(3)] == model.generate(SOURCES[:3])
    with pytest.raises(UserError, match=cause):
        next(answers)


def test_a_cancelled_call_frees_its_rows(model, gate):
    async def cancelled():
        call = asyncio.ensure_future(model.generate_async(SOURCES))
        while not (gate.turns or call.done()):
            await asyncio.sleep(0.001)
        call.cancel()
        await asyncio.wait([call])

    before = row_steps(model)
    asyncio.run(cancelled())
    gate.set()
    wait_until_idle()
    assert gate.turns and row_steps(model) == before


def test_a_fault_in_one_batch_fails_its_own_callers_alone(model, monkeypatch):
    run = batches.OpenBatch.run

    def failing(batch, **options):
        if batch.jobs[0].task.search.strategy == "sample":
            raise MemoryError
        return run(batch, **options)

    async def both():
        calls = (model.generate_async(SOURCES, **options) for options in ({"temperature": 2}, {}))
        return await asyncio.gather(*calls, return_exceptions=True)

    monkeypatch.setattr(batches.OpenBatch, "run", failing)
    failed, answered = asyncio.run(both())
    assert isinstance(failed, MemoryError) and answered == model.generate(SOURCES)


def test_rows_are_refilled_on_several_devices_or_shards_and_a_process_ends_with_its_streams_open(
    model, trained
):
    texts = [*SOURCES, " ".join(SOURCES[:7])]
    script = f"""
import sys, jax, s2sjax
jax.config.update("jax_num_cpu_devices", 4)
model = s2sjax.load({str(trained)!r}, raw=True, batch_size=4, max_length=24)
print(model.generate({texts!r}))
print(model.generate({texts!r}, shards=2))
weights = jax.tree.leaves(model._generator.engine(model._task({{"shards": 2}})).model)
assert sum(each.addressable_data(0).size for each in weights) < 0.65 * sum(each.size for each in weights)
print(next(model.stream(s2sjax.data.text.read_lines("-"))))
half_read = model.stream({SOURCES!r} * 10)
next(half_read)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        print(SOURCES[0], file=process.stdin, flush=True)
        assert process.wait(PATIENCE) == 0
        expected = model.generate(texts, max_length=24)
        assert process.stdout.read() == f"{expected}\n{expected}\n{expected[:1]}\n"


def test_shards_that_do_not_divide_the_devices_or_the_heads_are_refused(model):
    for devices, cause in ((2, "this host's 2 devices"), (8, "the model's heads")):
        with pytest.raises(UserError, match=f"shards 4 does not divide {cause}; it can be 1 or 2$"):
            decoding_mesh(model.model, "float32", [None] * devices, devices, 1e9, shards=4)


@pytest.mark.parametrize(("room", "shards"), [(4.4, 2), (2.2, None)])
def test_a_model_is_read_in_shards_only_where_they_have_room_for_it_as_float32(
    model, monkeypatch, room, shards
):
    weights, devices = sum(each.size for each in jax.tree.leaves(model.model)), [jax.devices()[0]] * 2
    monkeypatch.setattr(placement, "_here", lambda *_: (devices, room * weights))
    monkeypatch.setattr(jax, "local_device_count", lambda: 2)
    mesh = placement.reading_mesh(model.model, "int8", 2, across_hosts=False)
    assert (mesh and mesh.shape["tensor"]) == shards


def test_a_batch_that_grows_gives_no_row_the_prefix_of_its_first_caller(model):
    task = model._task({"target_prefix": "La reine"})
    assert (as_request(task, [None], 32, 32).options.opening == -1).all()


def test_a_closed_batch_of_long_sources_has_few_rows(model):
    scheduler, task = (
        model._generator.scheduler(model._task({})),
        model._task({"batch_size": 64, "max_length": 9}),
    )
    assert [scheduler.rows(task, 2048, kind) for kind in (batches.ClosedBatch, batches.OpenBatch)] == [4, 64]


def test_the_rows_follow_from_the_memory_unless_the_user_sets_fewer_or_more_that_fit():
    chip = Capacity(memory=16e9, token_bytes=25_000, logit_bytes=400_000, hypotheses=1024)
    assert [chip.rows(None, beams, 32, 64) for beams in (1, 4, 256)] == [512, 128, 2]
    assert [chip.rows(size, 4, 1024, 256) for size in (None, 7, 100, 4096)] == [32, 7, 100, 64]
    assert chip._replace(memory=80e9).rows(None, 4, 32, 64) == 256 and chip.rows(None, 256, 2048, 4096) == 1
