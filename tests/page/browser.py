"""Opens the server's page in Chromium."""

import base64
import json
import os
import shutil
import unittest

from harness import Server
from playwright.sync_api import expect, sync_playwright

BROWSER = os.environ.get("WARPLOOM_BROWSER") or shutil.which("chromium-headless-shell")
PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=60_000)


def upload(path, name=None, kind="image/jpeg"):
    return {"name": name or path.name, "mimeType": kind, "buffer": path.read_bytes()}


def stream_of(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def chunk(text, reason=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": reason}]}


class PageTest(unittest.TestCase):
    """Every test also fails on an error in a script, a breach of the content security policy, a
    dialog, or a request to anywhere but the server."""

    server: Server

    @classmethod
    def setUpClass(cls):
        assert BROWSER, "install chromium-headless-shell, or set WARPLOOM_BROWSER"
        playwright = cls.enterClassContext(sync_playwright())
        flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost")
        cls.browser = playwright.chromium.launch(executable_path=BROWSER, args=flags)
        cls.addClassCleanup(cls.browser.close)

    def open(self, fragment="", url=None, **settings):
        url = url or self.server.url
        self.faults = []
        self.addCleanup(self.assertEqual, self.faults, [])
        self.page = self.enterContext(self.browser.new_context(**settings)).new_page()

        def check_request(request):
            if not request.url.startswith((f"{url}/", "blob:", "data:")):
                self.faults.append(request.url)

        def check_message(message):
            if message.type == "error" and not message.text.startswith("Failed to load resource"):
                self.faults.append(message.text)

        self.page.on("request", check_request)
        self.page.on("console", check_message)
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("dialog", lambda dialog: (self.faults.append(dialog), dialog.dismiss()))
        self.page.goto(f"{url}/{fragment}")
        return self.page

    def shown(self, selector):
        """Within the section that is on show."""
        return self.page.locator(f"section:not([hidden]) {selector}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def set_options(self, **fields):
        self.button("Options").click()
        for name, value in fields.items():
            self.shown(f"[name={name}]").fill(str(value))

    def choose(self, *files):
        with self.page.expect_file_chooser() as chooser:
            self.shown(".choose").click()
        chooser.value.set_files(list(files))

    def transfer_of(self, file):
        script = """([name, type, encoded]) => {
            const data = new DataTransfer();
            const bytes = Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0));
            data.items.add(new File([bytes], name, { type }));
            return data;
        }"""
        parts = [file["name"], file["mimeType"], base64.b64encode(file["buffer"]).decode()]
        return self.page.evaluate_handle(script, parts)

    def drop(self, file):
        self.shown("form").dispatch_event("drop", {"dataTransfer": self.transfer_of(file)})

    def submit(self, text):
        self.shown("textarea").fill(text)
        self.shown("textarea").press("Enter")

    def saved(self, start):
        """The bytes that the browser downloads."""
        with self.page.expect_download() as download:
            start()
        return download.value.path().read_bytes()
