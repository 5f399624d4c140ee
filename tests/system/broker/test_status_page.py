"""The status page, in a real browser."""

import pytest

from harness import ALICE, BOB, CAROL, GIB, wait_until
from harness.jobs import start_job
from harness.services.browser import Browser
from harness.services.web import ANY_PORT, Site

pytestmark = pytest.mark.unsanitized

# Each name, and how it is shown.
HOSTILE_NAMES = {
    "<img src=x onerror=alert(1)>": "<img src=x onerror=alert(1)>",
    "</bdi></td><script>alert(1)</script>": "</bdi></td><script>alert(1)</script>",
    "\"'&amp; ${1}": "\"'&amp; ${1}",
    "=1+1": "=1+1",
    "\x1b[2Jtwo\nlines": r"\x1b[2Jtwo\x0alines",
    "\u202egpj.exe": r"\xe2\x80\xaegpj.exe",
    "訓練 🚀": "訓練 🚀",
    "W" * 128: "W" * 128,
}


@pytest.fixture
def broker(machine):
    return machine.start_broker(http=ANY_PORT)


@pytest.fixture
def browser(machine, broker):
    browser = Browser(machine)
    browser.screen(1100)
    yield browser
    assert not browser.heard("Runtime.exceptionThrown")
    browser.close()


def visit(browser, broker):
    browser.call("Page.navigate", url=Site(broker).url)
    browser.wait_for("#cards", "GPU 1")


def test_it_shows_who_has_the_cards_and_who_waits_and_why(machine, broker, browser):
    command = ["cuda-client", "context", "alloc 5G", "wait"]
    job = start_job(machine, "--mem 12G --device 0 --name train", *command, user=ALICE)
    outsider = machine.cuda("context 1", "alloc 6G", user=BOB)
    wait_until(
        lambda: all(
            gpu.used_bytes + gpu.outside_bytes > 5 * GIB for gpu in broker.call("GetStatus").gpus
        )
    )
    waiter = broker.client(CAROL).reserve(20 * GIB, name="sweep")
    visit(browser, broker)

    assert "alice train 0 5.3 GiB of 12 GiB" in browser.text("#leases")
    assert f"bob pid {outsider.pid} 1 6.3 GiB" in browser.text("#outsiders")
    assert f"carol sweep {waiter.reason.message} 20 GiB" in browser.text("#queue")
    assert browser.text(".holders") == "alice 12 GiB bob 6.3 GiB outside"
    assert "cuda-client" not in Site(broker).request("/page.json").text

    gpu = broker.call("GetStatus").gpus[0]
    parts = [gpu.used_bytes, gpu.leased_bytes - gpu.used_bytes, 0, gpu.available_bytes]
    drawn = browser.each(".card:first-child .bar i", "e.offsetWidth / e.parentNode.offsetWidth")
    assert drawn == pytest.approx([part / gpu.leasable_bytes for part in parts], abs=0.01)
    wait_until(lambda: browser.each("#chart .used", "e.getBBox().height")[0] > 0, "the chart")

    job.finish()
    browser.wait_for("#queue", "Nobody is waiting")
    assert "carol sweep" in browser.text("#leases")

    requested = [one["request"]["url"] for one in browser.heard("Network.requestWillBeSent")]
    assert {url.rsplit("/", 1)[0] + "/" for url in requested} == {Site(broker).url}
    assert not browser.heard("Log.entryAdded")


def test_names_stay_text_and_fit_any_screen_in_light_and_dark(broker, browser):
    for size in (GIB, 22 * GIB):
        for name in HOSTILE_NAMES:
            broker.reserve(size, name=name)
    visit(browser, broker)

    for table in ("#leases", "#queue"):
        assert browser.each(f"{table} .wide bdi") == list(HOSTILE_NAMES.values())
    assert browser.each("main bdi")
    assert not browser.each("main img, main script, bdi *")
    assert not browser.heard("Log.entryAdded")

    shades = {}
    for width, scheme in [(320, "light"), (760, "light"), (1100, "dark")]:
        browser.screen(width, scheme=scheme)
        assert browser.evaluate("document.documentElement.scrollWidth") == width
        assert set(browser.each("section", "e.scrollWidth <= e.clientWidth")) == {True}
        (shades[scheme],) = browser.each("body", "parseInt(getComputedStyle(e).color.slice(4))")
    assert shades["light"] < 64 < 192 < shades["dark"]


def test_it_says_when_the_broker_is_gone_and_goes_on_when_it_is_back(machine, broker, browser):
    broker.reserve(GIB, name="kept", devices=["0"])
    visit(browser, broker)
    assert not browser.text("#alarm")
    browser.evaluate(
        "getSelection().selectAllChildren(document.querySelector('#leases .wide bdi'))"
    )

    broker.settings["http"] = "{}:{}".format(*Site(broker).address)
    broker.stop()
    browser.wait_for("#alarm", "The broker is not answering. This is how things stood")
    assert "kept" in browser.text("#leases")

    broker.start()
    machine.run("gpubroker-sim", "--fault", "*,fail=lost,card=1")
    browser.wait_for(".card:last-child", "failed")
    assert not browser.text("#alarm")
    assert browser.evaluate("getSelection().toString()") == "kept"
