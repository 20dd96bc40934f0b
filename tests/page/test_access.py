"""What the page offers, and to whom."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from browser import MARKUP, PageTest
from harness import CHAT, FIXTURES, WHISPER, Server, wait_until
from playwright.sync_api import Error, expect


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><body>")

    def log_message(self, *_):
        pass


class Access(PageTest):
    def serve(self, *models, key=""):
        self.server = Server(*models, key=key)
        self.addCleanup(self.server.close)

    def test_only_the_served_tasks_are_shown_and_keys_reach_them(self):
        self.serve(CHAT, f"<b>w={WHISPER}")
        page = self.open("#imagine", url=f"http://localhost:{self.server.port}")
        expect(page.get_by_role("link")).to_have_text(["Chat", "Transcribe"])
        expect(page.get_by_label("Message")).to_be_focused()
        for key in ["Tab", "Tab", "Enter", *["Shift+Tab"] * 3, "4", "Tab", "H", "i", "Enter"]:
            page.keyboard.press(key)
        expect(self.shown("footer")).to_contain_text("4 tokens")
        page.get_by_role("link", name="Transcribe").press("Enter")
        expect(page.locator("#model option")).to_have_text(["<b>w"])
        expect(page.locator("section:visible")).to_have_id("transcribe")
        page.go_back()
        expect(self.shown(".question")).to_have_text("Hi")

    def test_a_server_with_no_task_for_the_page_lists_its_models(self):
        self.serve(FIXTURES / "embedding/bert")
        page = self.open()
        expect(page.get_by_role("listitem")).to_have_text(["bert"])
        expect(page.get_by_role("link")).to_have_count(0)

    def test_a_key_is_asked_for_once(self):
        self.serve(CHAT, key="sécret")
        page = self.open()
        key = page.get_by_label("API key")
        expect(key).to_be_focused()
        key.fill("wrong")
        key.press("Enter")
        expect(self.shown(".error")).to_contain_text("not the server's key")
        key.fill("sécret")
        key.press("Enter")
        expect(page.get_by_label("Message")).to_be_visible()
        page.reload()
        self.set_options(max_tokens=2)
        self.submit("Hello")
        expect(self.shown("footer")).to_contain_text("2 tokens")

    def test_the_policy_forbids_html_from_strings(self):
        self.serve(CHAT)
        page = self.open()
        with page.expect_console_message(), self.assertRaisesRegex(Error, "TrustedHTML"):
            page.evaluate("(text) => document.body.innerHTML = text", MARKUP)
        self.faults.clear()

    def test_another_site_can_neither_call_nor_frame_a_server_without_a_key(self):
        self.serve(CHAT)
        site = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), OtherSite))
        threading.Thread(target=site.serve_forever).start()
        self.addCleanup(site.shutdown)
        page = self.enterContext(self.browser.new_context()).new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        call = """(url) => fetch(url, { method: "POST", mode: "no-cors", body: "{}" })"""
        page.evaluate(call, f"{self.server.url}/v1/completions")
        refused = 'requests_total{route="/v1/completions",status="403"'
        wait_until(lambda: self.server.metric(refused) == 1)
        with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
            page.set_content(f'<iframe src="{self.server.url}"></iframe>')

    def test_files_that_are_not_the_pages_are_not_found(self):
        self.serve(CHAT, key="secret")
        self.assertEqual(self.server.send("/page/app.js")[0], 200)
        for path in ["/page/", "/page/tsconfig.json", "/page/../v1/models"]:
            self.assertEqual(self.server.send(path)[0], 404)
