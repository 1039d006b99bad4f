import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request

import pytest

CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1200,900",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    """The little of WebDriver that the tests need."""

    def __init__(self, port, binary):
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._url = f"http://127.0.0.1:{port}/session"
        wanted = {
            "goog:chromeOptions": {"binary": binary, "args": CHROMIUM_FLAGS},
            "goog:loggingPrefs": {"browser": "ALL"},
        }
        self._url += "/" + self._call("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def _call(self, path, method="POST", **body):
        request = urllib.request.Request(self._url + path, json.dumps(body).encode(), method=method)
        with self._opener.open(request, timeout=120) as reply:
            return json.load(reply)["value"]

    def open(self, page):
        self._call("/url", url=page.as_uri())

    def evaluate(self, expression):
        return self._call("/execute/sync", script=f"return {expression}", args=[])

    def each(self, selector, expression):
        """`expression` for every element `e` that matches."""
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def press(self, selector, keys):
        (element,) = self._call("/element", using="css selector", value=selector).values()
        self._call(f"/element/{element}/value", text=keys)

    def console(self):
        return [entry["message"] for entry in self._call("/se/log", type="browser")]

    def quit(self):
        self._call("", method="DELETE")


@pytest.fixture(scope="session")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver (Debian: chromium, chromium-driver)")
    with subprocess.Popen(
        [driver, "--port=0"], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            port = next(
                found[1]
                for line in process.stdout
                if (found := re.search(r"successfully on port (\d+)", line))
            )
            session = Browser(port, chromium)
            yield session
            session.quit()
        finally:
            os.killpg(process.pid, signal.SIGKILL)
