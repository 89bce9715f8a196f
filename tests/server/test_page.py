"""The page, in a headless Chromium that is driven by the WebDriver protocol."""

import os
import re
import shutil
import subprocess
import time

import pytest
import requests

from tests.inference.test_generator import SOURCES

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and chromedriver")

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
TAB, ENTER, RIGHT = "\ue004", "\ue007", "\ue014"


class Browser:
    def __init__(self, port):
        options = {"args": FLAGS, "mobileEmulation": {"deviceMetrics": {"width": 360, "height": 1200}}}
        self.address = f"http://127.0.0.1:{port}/session"
        session = self.call("", capabilities={"alwaysMatch": {"goog:chromeOptions": options}})
        self.address += f"/{session['sessionId']}"

    def call(self, path, **body):
        answer = requests.post(self.address + path, json=body)
        assert answer.ok, answer.text
        return answer.json()["value"]

    def value(self, script):
        return self.call("/execute/sync", script=f"return {script}", args=[])

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll('{selector}')].map((each) => each.textContent)")

    def wait_for(self, script):
        deadline = time.monotonic() + 120
        while not self.value(script):
            assert time.monotonic() < deadline, self.texts("body")
            time.sleep(0.1)

    def press(self, keys):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.call("/actions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def tap(self, selector):
        element = self.call("/element", using="css selector", value=selector)
        self.call(f"/element/{next(iter(element.values()))}/click")


@pytest.fixture(scope="module")
def browser():
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            ports = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            browser = Browser(next(filter(None, ports))[1])
            yield browser
            requests.delete(browser.address)
        finally:
            driver.terminate()


def test_on_a_phone_and_by_keyboard_a_word_shows_its_source_and_its_confidence(model, serving, browser):
    [record] = model.records(SOURCES[:1], n_best=4, alignments=True)
    browser.call("/url", url=(address := serving(model)))
    browser.wait_for("document.activeElement.id == 'text' && !target.hidden")
    browser.press(SOURCES[0])
    browser.wait_for(f"echo.textContent == {SOURCES[0]!r}")
    assert browser.texts("#output") == [record["text"]]
    assert browser.texts("button span") == [each["text"] for each in record["hypotheses"]]

    def assert_shows(output, index):
        source = record["source_words"][output["alignments"][index][0]]
        assert browser.texts(".marked") == [output["words"][index], source]
        [detail] = browser.texts("#detail")
        assert int(re.search(r"(\d+)%", detail)[1]) == round(100 * output["word_confidences"][index])

    browser.press(TAB + TAB + RIGHT)
    assert_shows(record, 1)
    browser.press(TAB + TAB + ENTER)
    assert browser.texts("#output") == [record["hypotheses"][1]["text"]]
    browser.tap("#output span:nth-child(3)")
    assert_shows(record["hypotheses"][1], 2)
    assert browser.value("[innerWidth, document.documentElement.scrollWidth]") == [360, 360]
    loaded = browser.value("performance.getEntriesByType('resource').map((each) => each.name)")
    assert loaded and all(name.startswith(address) for name in loaded)


def test_a_key_is_asked_for_and_typed_markup_stays_text(model, serving, browser):
    typed, markup = "The <b>cat</b> sings <img src=x onerror=alert(1)> .", "<img src=x onerror=alert(1)>"
    browser.call("/url", url=serving(model, key="sesame"))
    browser.wait_for("!document.getElementById('key-field').hidden && document.activeElement.id == 'text'")
    browser.press(typed)
    browser.wait_for("document.getElementById('status').textContent == 'Invalid API key'")
    browser.tap("#key")
    browser.press("sesame")
    browser.wait_for("output.textContent")
    assert browser.texts("#echo") == [typed] and markup in browser.texts("#output")[0]
    assert not browser.texts("b, img")
