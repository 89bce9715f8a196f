"""Measures the server under load on loopback, beside CTranslate2 behind the same framework.

    python docs/load_test.py SENTENCES CONVERTED_MODEL [PART...]

The parts are throughput, latency and overload. docs/serving.md gives the method and the results.
"""

import asyncio
import contextlib
import itertools
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import psutil

MODEL, PREFIX = "google-t5/t5-small", "translate English to German: "
OPTIONS = {"prefix": PREFIX, "precision": "int8", "beam_size": 4}
CLIENTS, BATCH = 32, 32
RATES, SECONDS_AT_A_RATE, SECONDS_OF_OVERLOAD = (2, 8, 16, 24, 32), 8, 50
CORES = len(psutil.Process().cpu_affinity() or [])

Answer = tuple[int, float, str]  # the status, the seconds since the request was due, and the text


def serve_peer(converted: str, workers: int, port: int) -> None:
    """Serves CTranslate2. A worker that is free takes all the requests that are waiting, up to a batch."""
    import ctranslate2
    import tokenizers
    import uvicorn
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    tokenizer, waiting = tokenizers.Tokenizer.from_pretrained(MODEL), asyncio.Queue[Any]()
    threads = {"inter_threads": workers, "intra_threads": CORES // workers}
    translator = ctranslate2.Translator(converted, compute_type="int8", **threads)

    def decode(texts: list[str]) -> list[str]:
        sources = [tokenizer.encode(PREFIX + text).tokens for text in texts]
        limit = 2 * max(map(len, sources)) + 32
        results = translator.translate_batch(sources, beam_size=4, max_decoding_length=limit)
        return [tokenizer.decode([*map(tokenizer.token_to_id, each.hypotheses[0])]) for each in results]

    async def work() -> None:
        while batch := [await waiting.get()]:
            batch += [waiting.get_nowait() for _ in range(min(BATCH - 1, waiting.qsize()))]
            outputs = await asyncio.to_thread(decode, [text for text, _ in batch])
            for (_, future), output in zip(batch, outputs, strict=True):
                future.set_result(output)

    async def translate(request: Request) -> JSONResponse:
        waiting.put_nowait(((await request.json())["q"], future := asyncio.Future[str]()))
        return JSONResponse({"translatedText": await future})

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        app.state.workers = [asyncio.create_task(work()) for _ in range(workers)]
        yield

    app = Starlette(routes=[Route("/translate", translate, methods=["POST"])], lifespan=lifespan)
    uvicorn.run(app, host="127.0.0.1", port=port, http="h11", access_log=False, log_level="error")


@contextlib.contextmanager
def server(lines: list[str], *peer: object) -> Iterator[tuple[str, psutil.Process]]:
    """Starts our server, or else the peer, and sends it some lines that are not timed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in OPTIONS.items()]
    command = (
        [__file__, "peer", *peer, port]
        if peer
        else ["-m", "s2sjax", "serve", MODEL, *flags, f"--port={port}"]
    )
    with subprocess.Popen([sys.executable, *map(str, command)]) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            asyncio.run(in_turns(address := f"http://127.0.0.1:{port}/translate", lines[-CLIENTS:]))
            yield address, psutil.Process(process.pid)
        finally:
            process.terminate()


async def ask(session: aiohttp.ClientSession, address: str, line: str, due: float) -> Answer:
    await asyncio.sleep(due - time.perf_counter())
    async with session.post(address, json={"q": line, "source": "en", "target": "de"}) as response:
        answer = await response.json()
    return response.status, time.perf_counter() - due, answer.get("translatedText", "")


async def in_turns(address: str, lines: list[str]) -> list[Answer]:
    """Each client sends its next line as soon as its last is answered."""
    clients = asyncio.Semaphore(CLIENTS)

    async def send(line: str) -> Answer:
        async with clients:
            return await ask(session, address, line, time.perf_counter())

    async with aiohttp.ClientSession() as session:
        return await asyncio.gather(*map(send, lines))


async def at_random(address: str, lines: list[str], rate: float, seconds: float) -> list[Answer]:
    """Sends the lines as a Poisson process, whatever the server does. The times are the same for all."""
    times = time.perf_counter() + np.sort(np.random.default_rng(0).uniform(0, seconds, round(rate * seconds)))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        pairs = zip(itertools.cycle(lines), times, strict=False)
        return await asyncio.gather(*(ask(session, address, line, due) for line, due in pairs))


def percentiles(answers: list[Answer], status: int = 200) -> str:
    seconds = [seconds for own, seconds, _ in answers if own == status] or [np.nan]
    return "p50 {:,.0f} ms, p95 {:,.0f} ms".format(*1000 * np.percentile(seconds, (50, 95)))


def throughput(lines: list[str], converted: str) -> None:
    from s2sjax.cli.decode_options import load_model

    model = load_model([MODEL], "best", OPTIONS)
    model.generate(lines)  # compiles
    with server(lines) as (address, _):
        for _ in range(2):
            started = time.perf_counter()
            expected, between = model.generate(lines), time.perf_counter()
            answers = asyncio.run(in_turns(address, lines))
            file, served = len(lines) / (between - started), len(lines) / (time.perf_counter() - between)
            same = sum(text == answer[2] for text, answer in zip(expected, answers, strict=True))
            print(
                f"file {file:.1f}/s, served {served:.1f}/s, ratio {served / file:.2f}; {same} outputs equal"
            )


def latency(lines: list[str], converted: str) -> None:
    peers = {f"CTranslate2, {count} workers": (converted, count) for count in sorted({1, CORES})}
    for name, peer in ({"s2sjax": ()} | peers).items():
        with server(lines, *peer) as (address, _):
            for rate in RATES:
                answers = asyncio.run(at_random(address, lines, rate, SECONDS_AT_A_RATE))
                refused = sum(status != 200 for status, _, _ in answers)
                print(f"{name}, {rate}/s: {percentiles(answers)}, {refused} refused", flush=True)


def overload(lines: list[str], converted: str) -> None:
    async def memory(process: psutil.Process) -> list[int]:
        return [
            await asyncio.sleep(10) or process.memory_info().rss // 10**6
            for _ in range(SECONDS_OF_OVERLOAD // 10)
        ]

    async def both(rate: float) -> Any:
        return await asyncio.gather(at_random(address, lines, rate, SECONDS_OF_OVERLOAD), memory(process))

    with server(lines) as (address, process):
        started = time.perf_counter()
        expected = asyncio.run(in_turns(address, lines))
        capacity = len(lines) / (time.perf_counter() - started)
        answers, megabytes = asyncio.run(both(2 * capacity))
    pairs = zip(answers, itertools.cycle(expected), strict=False)
    right = sum(answer[0] == 200 and answer[2] == wanted[2] for answer, wanted in pairs)
    refused = sum(status == 429 for status, _, _ in answers)
    print(
        f"{len(answers)} requests at {2 * capacity:.0f}/s: {right} answered rightly ({percentiles(answers)})"
    )
    print(f"{refused} refused ({percentiles(answers, 429)}); MB, every ten seconds: {megabytes}")


if __name__ == "__main__":
    if sys.argv[1] == "peer":
        serve_peer(sys.argv[2], *map(int, sys.argv[3:]))
    else:
        sentences = Path(sys.argv[1]).read_text("utf-8").splitlines()
        for part in (throughput, latency, overload):
            if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
                part(sentences, sys.argv[2])
