"""A broker's HTTP server, as a plain client and Prometheus see it."""

import http.client
import json
import re
import socket
from urllib.parse import urlsplit

from ..process import PATIENCE_S, wait_until

ANY_PORT = "127.0.0.1:0"


class Site:
    """Of a broker that was started with `http`, at the address that it last logged."""

    def __init__(self, broker):
        self.url = re.findall(r"status page is at (\S+)", broker.log)[-1]
        self.address = (urlsplit(self.url).hostname, urlsplit(self.url).port)

    def connect(self, source=None):
        return socket.create_connection(self.address, PATIENCE_S, source and (source, 0))

    def request(self, path, method="GET", source=None, **headers):
        """The response, with its body in `text`. `source` is the address to come from."""
        connection = http.client.HTTPConnection(*self.address)
        with self.connect(source) as connection.sock:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    def picture(self):
        return json.loads(self.request("/page.json").text)

    def metrics(self):
        """Values by series, as in {'leases{kind="job"}': 1}, without the names' common prefix."""
        samples = re.findall(r"^gpubroker_(.*) (\S+)$", self.request("/metrics").text, re.MULTILINE)
        return {series: float(value) for series, value in samples}

    def wait_for_metrics(self, expected):
        """An answer may be a second old. Returns all the metrics."""
        __tracebackhide__ = True
        last = {}

        def agree():
            last.update(self.metrics())
            return expected.items() <= last.items()

        try:
            wait_until(agree)
        except AssertionError:
            assert {series: last.get(series) for series in expected} == expected
        return last
