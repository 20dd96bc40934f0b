"""The page's chat."""

import base64
import tempfile
from pathlib import Path

from browser import MARKUP, PageTest, chunk, stream_of, upload
from harness import CHAT, FIXTURES, GREETING, PHOTO, SPEECH, Server, wait_until
from playwright.sync_api import expect
from scripted import ANSWER, THOUGHT, write_model

ROUTE = "**/v1/chat/completions"


class Chat(PageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.server = Server(write_model(folder, "hermes"), CHAT, FIXTURES / "vision/smolvlm")
        cls.addClassCleanup(cls.server.close)

    def ask(self, text):
        """The body of the request, once the reply has ended."""
        with self.page.expect_request(ROUTE) as request:
            self.submit(text)
        expect(self.button("Send")).to_be_visible()
        return request.value.post_data_json

    def reply_to(self, *events):
        """No small model can be made to write these, so the browser plays the server's part."""
        self.page.route(ROUTE, lambda route: route.fulfill(body=stream_of(*events)), times=1)
        self.ask("Hello")
        return self.shown(".markdown").last

    def test_a_chat_keeps_its_turns_until_a_new_one(self):
        self.open()
        self.ask("First")
        self.page.get_by_text("Reasoning").click()
        expect(self.shown("details p")).to_have_text(THOUGHT)
        expect(self.shown(".markdown")).not_to_contain_text(THOUGHT)
        messages = self.ask("<noon>")["messages"]
        self.assertEqual([m["role"] for m in messages], ["user", "assistant", "user"])
        self.assertEqual(messages[1]["reasoning_content"], THOUGHT)
        expect(self.shown(".question")).to_have_text(["First", "<noon>"])
        expect(self.shown(".markdown").last).to_have_text(ANSWER)
        self.button("New chat").click()
        expect(self.shown("article")).to_have_count(0)
        self.assertEqual(len(self.ask("Again")["messages"]), 1)

    def test_the_model_and_the_options_are_those_chosen(self):
        self.open().get_by_label("Model", exact=True).select_option("chat")
        self.set_options(system="Be brief.", temperature=0, max_tokens=24)
        self.ask("Hello")
        expect(self.shown("footer")).to_contain_text("24 tokens")
        expect(self.shown("footer")).to_contain_text("Cut short")
        wanted = self.server.client.chat.completions.create(
            model="chat", messages=GREETING, temperature=0, max_tokens=24
        )
        messages = self.ask("More")["messages"]
        self.assertEqual(messages[:2], GREETING)
        self.assertEqual(messages[2]["content"], wanted.choices[0].message.content)

    def test_a_refused_turn_returns_to_the_form_and_suits_a_model_that_sees(self):
        self.open()
        self.set_options(max_tokens=4)
        self.choose(upload(PHOTO, MARKUP), upload(PHOTO, "other.jpg"), upload(SPEECH, kind="a/b"))
        expect(self.shown(".error")).to_have_text("hello.flac is not a picture.")
        self.button("Remove other.jpg").click()
        self.ask("What?")
        expect(self.shown(".error")).to_contain_text("image")
        expect(self.shown("article")).to_have_count(0)
        expect(self.shown("textarea")).to_have_value("What?")

        self.page.get_by_label("Model", exact=True).select_option("smolvlm")
        [message] = self.ask("What?")["messages"]
        url = "data:image/jpeg;base64," + base64.b64encode(PHOTO.read_bytes()).decode()
        self.assertEqual(
            [part.get("image_url") for part in message["content"]], [{"url": url}, None]
        )
        expect(self.shown("footer")).to_contain_text("4 tokens")
        expect(self.shown(".question img")).to_have_attribute("alt", MARKUP)
        expect(self.shown(".attachments li")).to_have_count(0)

    def test_a_pasted_picture_is_attached(self):
        self.open()
        paste = """(box, clipboardData) =>
            box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }))"""
        self.shown("textarea").evaluate(paste, self.transfer_of(upload(PHOTO)))
        expect(self.shown(".attachments img")).to_have_js_property("naturalWidth", 97)

    def test_stop_cancels_the_work_and_keeps_what_came(self):
        def endless(route):
            route.continue_(post_data=route.request.post_data_json | {"min_tokens": 4000, "n": 128})

        self.open().route(ROUTE, endless)
        self.submit("<noon>")
        expect(self.shown(".markdown")).to_contain_text(ANSWER)
        self.button("Stop").click()
        expect(self.shown("footer")).to_have_text("Stopped")
        expect(self.shown(".markdown")).to_contain_text(ANSWER)
        expect(self.shown(".error")).to_be_empty()
        left = 'requests_total{route="/v1/chat/completions",status="499"'
        wait_until(lambda: self.server.metric(left) > 0)

    def test_markdown_becomes_elements(self):
        text = (
            "# Title\n\n**a** *b* ~~c~~ `<i> &amp;` 1 < 2 &amp; 'x' &#233; \\* "
            "[d](https://example.invalid/?a=1&b=2)\n\n3. one\n   - inner\n4. two\n\n> quote\n\n"
            "| h | i |\n|---|--:|\n| 1 | 2 |\n\n```c\nif (a < b && c) {}\n```"
        )
        self.open()
        reply = self.reply_to(*map(chunk, text), "[DONE]")
        for selector, texts in {
            "h3": ["Title"],
            "> p": ["a b c <i> &amp; 1 < 2 & 'x' é * d"],
            "strong, em, del": ["a", "b", "c"],
            "a[href='https://example.invalid/?a=1&b=2'][rel~=noreferrer]": ["d"],
            "ol[start='3'] > li > ul > li": ["inner"],
            "blockquote": ["quote"],
            "th, td": ["h", "i", "1", "2"],
            "pre code": ["if (a < b && c) {}"],
        }.items():
            expect(reply.locator(selector)).to_have_text(texts)

    def test_a_reply_runs_no_script_and_loads_nothing(self):
        literal = [MARKUP, "<script>alert(1)</script>", "a <b onclick=alert(1)>b</b> <code><hr>"]
        links = [
            "[one](javascript:alert(1)) [two]( JaVa&#115;cript:alert(1)) <javascript:alert(1)>",
            "[three](data:text/html,x) [four](/v1/models) [five][r] ![six](/page/icon.svg)",
            "![seven](https://example.invalid/a.png)\n\n[r]: javascript:alert(1)",
        ]
        self.open()
        reply = self.reply_to(chunk("\n\n".join(links + literal)), "[DONE]")
        for text in [*literal, "one two", "three four five six"]:
            expect(reply).to_contain_text(text)
        expect(reply.locator(":not(p, span)")).to_have_text(["seven"])
        expect(reply.locator("a")).to_have_attribute("href", "https://example.invalid/a.png")
        expect(self.reply_to(chunk(">" * 9000 + " deep"), "[DONE]")).to_contain_text("deep")

    def test_a_stream_that_fails_says_so(self):
        self.open()
        reply = self.reply_to(chunk("Half"), {"error": {"message": MARKUP}})
        expect(reply).to_have_text("Half")
        expect(self.shown(".error")).to_have_text(MARKUP)
        self.reply_to(chunk("Half"))
        expect(self.shown(".error")).to_contain_text("connection was lost")
