"""Headless Chromium, driven through its DevTools protocol over a pair of pipes."""

import base64
import itertools
import json
import os
import shutil

import pytest

from ..process import wait_until

PROGRAM = "chromium-headless-shell"
FLAGS = [
    "--remote-debugging-pipe",
    "--no-sandbox",  # which root cannot have
    "--disable-gpu",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--hide-scrollbars",
    "--user-data-dir=chromium",
]


class Browser:
    """One tab, which ends with `machine`. `events` has all that the browser has said unasked."""

    def __init__(self, machine):
        if not shutil.which(PROGRAM):
            pytest.skip(f"needs {PROGRAM}")
        self.events = []
        self._numbers = itertools.count(1)
        self._unread = b""
        self._session = {}
        self._answers, their_end = os.pipe()
        self._process = machine.start(
            *["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", PROGRAM, *FLAGS],
            stdout=their_end,
            env={"LD_PRELOAD": None, "TMPDIR": machine.folder},
        )
        os.close(their_end)

        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Log", "Network", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **parameters):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": parameters, **self._session}
        self._process.popen.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.popen.stdin.flush()
        while (answer := self._read()).get("id") != number:
            self.events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def _read(self):
        while b"\0" not in self._unread:
            more = os.read(self._answers, 1 << 16)
            assert more, self._process.report()
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def heard(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        """`expression` for each element `e` that matches."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map((e) => {expression})")

    def text(self, selector):
        """What can be seen of the elements that match, with single spaces between the words."""
        return " ".join(" ".join(self.each(selector, "e.offsetHeight ? e.innerText : ''")).split())

    def wait_for(self, selector, words):
        __tracebackhide__ = True
        wait_until(lambda: words in self.text(selector), f"{words!r} in {selector}")

    def screen(self, width, height=800, scheme="light", scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale}
        self.call("Emulation.setDeviceMetricsOverride", **size, mobile=False)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[preference])

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        os.close(self._answers)
