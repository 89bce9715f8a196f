"""The server, as real clients see it. Each of those is given our address, in place of its public one."""

import asyncio
import json
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlsplit

import openai
import pytest
import requests
from deep_translator import LibreTranslator
from libretranslatepy import LibreTranslateAPI
from prometheus_client.parser import text_string_to_metric_families

import s2sjax
from s2sjax.server.service import Service
from tests.inference.test_generator import SOURCES
from tests.jobs import run, start

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the openai package says so of completions

PAIR = {"source": "en", "target": "fr"}
TEXTS = SOURCES[:2]


def openai_client(address, key="none"):
    return openai.OpenAI(base_url=f"{address}v1", api_key=key, max_retries=0)


class Slow:
    """Stands for a model that answers in capitals, once it is let go."""

    traits = SimpleNamespace(translates=True, sources=["en"], targets=["fr"], strategy="beam", beams=4)

    def __init__(self):
        self.entered, self.cancelled, self.go = threading.Semaphore(0), threading.Event(), threading.Event()

    async def generate_async(self, texts, **options):
        self.entered.release()
        try:
            while not self.go.is_set():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return [text.upper() for text in texts]

    async def records_async(self, texts, on_text=None, **options):
        if on_text:
            on_text(0, "one two three")
        raise KeyError(await self.generate_async(texts))


def test_three_real_clients_get_what_generate_gives(model, serving):
    address, expected = serving(model, key="open sesame"), model.generate(TEXTS)
    assert all(expected)
    libre = LibreTranslateAPI(address, "open sesame")
    assert [libre.translate(text, "en", "fr") for text in TEXTS] == expected
    assert [tuple(each.values()) for each in libre.languages()] == [
        ("en", "English", ["fr"]),
        ("fr", "French", []),
    ]
    assert LibreTranslator("auto", "fr", "open sesame", custom_url=address).translate_batch(TEXTS) == expected
    client = openai_client(address, "open sesame")
    [listed] = client.models.list()
    answer = client.completions.create(model=listed.id, prompt=TEXTS, frequency_penalty=0, logit_bias={})
    assert [(each.text, each.finish_reason) for each in answer.choices] == [
        (text, "stop") for text in expected
    ]
    tokens = sum(len(record["hypotheses"][0]["tokens"]) for record in model.records(TEXTS))
    assert answer.usage.completion_tokens == tokens == answer.usage.total_tokens - answer.usage.prompt_tokens
    stop = expected[0].split()[1]
    [cut] = client.completions.create(model="demo", prompt=TEXTS[0], stop=["", stop]).choices
    assert cut.text == expected[0][: expected[0].index(stop)]


def test_json_takes_lists_alternatives_and_html(model, serving):
    address = serving(model) + "translate"
    found = list(model.stream(TEXTS, n_best=4))
    answer = requests.post(address, json=PAIR | {"q": TEXTS, "source": "auto", "alternatives": 2}).json()
    assert answer["translatedText"] == [best for best, *_ in found]
    assert answer["alternatives"] == [outputs[1:3] for outputs in found]
    assert answer["detectedLanguage"] == [{"confidence": 100, "language": "en"}] * 2
    page = "<style>p { color: red }</style><p>{}</p>".replace
    answer = requests.post(address, json=PAIR | {"q": [page("{}", t) for t in TEXTS], "format": "html"})
    assert answer.json() == {"translatedText": [page("{}", text) for text in model.generate(TEXTS)]}


def test_a_file_comes_back_from_its_address(model, serving):
    address, cue = serving(model), "1\n00:00:01,000 --> 00:00:02,000\n{}\n"
    answer = requests.post(
        f"{address}translate_file", PAIR, files={"file": ("a b.srt", cue.format(TEXTS[0]))}
    )
    link = answer.json()["translatedFileUrl"]
    assert link.startswith(address) and link.endswith("/a%20b.srt")
    file = requests.get(link)
    assert file.content.decode() == cue.format(*model.generate(TEXTS[:1]))
    assert file.headers["content-disposition"] == "attachment"
    assert requests.get(f"{address}download_file/guess/a.srt").status_code == 404
    answer = requests.post(f"{address}translate_file", PAIR, files={"file": ("a.po", 'msgid "a"\nmsgstring')})
    assert (answer.status_code, answer.json()["error"][:12]) == (400, "a.po: line 2")


def test_a_greedy_output_is_streamed_as_it_grows_and_a_seed_decides_samples(trained, serving):
    model = s2sjax.load(trained, strategy="greedy", translation=False, batch_size=2)
    create, source = openai_client(serving(model)).completions.create, max(SOURCES, key=len)
    *chunks, last = create(model="demo", prompt=source, stream=True, stream_options={"include_usage": True})
    pieces = [chunk.choices[0].text for chunk in (*chunks, last)]
    assert len(pieces) > 2 and ["".join(pieces)] == model.generate([source])
    assert [chunk.choices[0].finish_reason for chunk in (*chunks, last)] == [None] * len(chunks) + ["stop"]
    assert last.usage.completion_tokens > len(pieces)
    [short] = create(model="demo", prompt=source, max_tokens=2).choices
    assert (short.text, short.finish_reason) == (*model.generate([source], max_length=2), "length")
    drawn = create(model="demo", prompt=source, temperature=1.5, seed=7, n=2).choices
    assert [[each.text for each in drawn]] == list(model.stream([source], temperature=1.5, seed=7, n_best=2))


@pytest.mark.parametrize(
    ("path", "sent", "status", "cause"),
    [
        ("translate", {"json": PAIR}, 400, "q: Field required"),
        ("translate", {"json": PAIR | {"q": [1]}}, 400, "q: "),
        ("translate", {"json": ["q"]}, 400, "body: "),
        ("translate", {"data": "[" * 10**5, "headers": {"content-type": "application/json"}}, 400, "JSON"),
        ("translate", {"data": PAIR | {"q": "a", "target": "de"}}, 400, "no target language 'de'; it has fr"),
        ("translate", {"data": PAIR | {"q": "a", "source": "??"}}, 400, "no source language"),
        ("translate", {"params": PAIR | {"q": "a", "alternatives": 8}}, 400, "alternatives: "),
        ("translate", {"json": PAIR | {"q": ["a" * 501] * 2}}, 400, "1,000 characters"),
        ("translate", {"json": PAIR | {"q": [""] * 5000}}, 400, "4,096 texts"),
        ("translate", {"data": iter([b"a" * 2**20] * 2 + [b"a"])}, 413, "2,097,152 bytes"),
        (
            "translate",
            {"json": PAIR | {"q": "a"}, "headers": {"origin": "http://a.test"}},
            403,
            "own machine",
        ),
        ("translate", {"json": PAIR | {"q": "a"}, "headers": {"host": "a.test"}}, 403, "own machine"),
        ("translate_file", {"data": PAIR | {"file": "a.txt"}}, 400, "multipart"),
        ("translate_file", {"data": PAIR, "files": {"file": ("a.pdf", "a")}}, 400, "no format"),
        ("v1/completions", {"json": {"model": "other", "prompt": "a"}}, 404, "'demo'"),
        ("v1/completions", {"json": {"model": "demo", "prompt": "a", "best_of": 9}}, 400, "best_of: "),
        ("v1/completions", {"json": {"model": "demo", "prompt": "a", "max_tokens": 1025}}, 400, "max_tokens"),
        ("v1/completions", {"json": {"model": "demo", "prompt": "a", "glossary": "a.tsv"}}, 400, "glossary"),
        ("v1/completions", {"json": {"model": "demo", "prompt": "a" * 1001, "stream": True}}, 400, "1,000"),
    ],
)
def test_a_bad_request_is_refused_in_its_protocols_form_before_any_work(serving, path, sent, status, cause):
    answer = requests.post(serving(Slow()) + path, **sent, timeout=60)
    error = answer.json()["error"]
    assert answer.status_code == status
    assert cause in (error["message"] if path.startswith("v1") else error)


def test_a_server_with_a_key_wants_it(serving):
    address = serving(Slow(), key="right")
    for key in (None, "wrong", "räght"):
        assert requests.post(f"{address}translate", PAIR | {"q": "a", "api_key": key}).status_code == 403
    with pytest.raises(openai.AuthenticationError):
        openai_client(address, "wrong").models.list()


def test_a_full_queue_refuses_newcomers_and_loses_none_that_it_took(serving):
    address = serving(model := Slow(), places=2)
    with ThreadPoolExecutor() as pool:
        taken = [pool.submit(requests.post, f"{address}translate", PAIR | {"q": q}) for q in "ab"]
        assert model.entered.acquire(timeout=60) and model.entered.acquire(timeout=60)
        refused = requests.post(f"{address}translate", PAIR | {"q": "c"})
        metrics = text_string_to_metric_families(requests.get(f"{address}metrics").text)
        model.go.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert [answer.result().json()["translatedText"] for answer in taken] == ["A", "B"]
    values = {(each.name, each.labels.get("status")): each.value for kind in metrics for each in kind.samples}
    assert values["s2sjax_requests_under_way", None] == 2
    assert values["s2sjax_request_seconds_count", "429"] == 1
    assert requests.post(f"{address}translate", PAIR | {"q": "c"}).ok


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_has_its_work_cancelled(serving, stream):
    address = serving(model := Slow())
    body = json.dumps({"model": "demo", "prompt": "a", "stream": stream})
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", urlsplit(address).port)) as client:
        client.sendall(f"POST /v1/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        assert model.entered.acquire(timeout=60)
        assert not stream or client.recv(12) == b"HTTP/1.1 200"
    was_cancelled = model.cancelled.wait(60)
    model.go.set()
    assert was_cancelled


def test_a_fault_of_the_servers_own_is_logged_without_the_text(serving, capsys, caplog):
    (model := Slow()).go.set()
    with pytest.raises(openai.InternalServerError):
        openai_client(serving(model)).completions.create(model="demo", prompt="secret")
    log = capsys.readouterr().err + caplog.text
    assert "KeyError" in log and "secret" not in log.lower()


def test_a_multilingual_models_languages_go_by_the_codes_that_clients_know():
    codes = ["deu_Latn", "eng_Latn", "zho_Hans", "zho_Hant"]
    traits = SimpleNamespace(translates=True, sources=codes, targets=codes)
    service = Service(SimpleNamespace(traits=traits), "many", None, 1, None)
    public = ["de", "en", "zh-Hans", "zh-Hant"]
    assert [(each["code"], each["targets"]) for each in service.languages] == [(c, public) for c in public]
    assert service.direction("en", "zh-Hant") == {
        "source_language": "eng_Latn",
        "target_language": "zho_Hant",
    }
    with pytest.raises(s2sjax.UserError, match="no source language 'auto'"):
        service.direction("auto", "de")


def test_the_command_finishes_its_requests_on_sigterm_and_logs_no_text(trained):
    assert "set a key" in run("serve", trained / "config.yaml", "--host", "0.0.0.0", status=2)[1]
    options = ["--port=0", "--batch-size=1", "--strategy=greedy", "--translation", "--target-language=fr"]
    with start("serve", trained, *options) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
            assert requests.get(f"{address}/health").json() == {"status": "ok"}
            sent = PAIR | {"q": " ".join([*TEXTS, "Zanzibar swims ."] * 200)}
            with ThreadPoolExecutor() as pool:
                answer = pool.submit(requests.post, f"{address}/translate", params=sent)
                while "under_way 1.0" not in requests.get(f"{address}/metrics").text:
                    assert not answer.done()
                process.send_signal(signal.SIGTERM)
            assert len(answer.result().json()["translatedText"].split()) > 1000
            assert process.communicate() == ("", "") and process.returncode == 0
        finally:
            process.kill()
