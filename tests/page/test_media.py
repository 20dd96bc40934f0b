"""Transcribing, making images and segmenting on the page, with the API or the command as oracle."""

import base64
import io
import tempfile
import wave
from pathlib import Path

from browser import MARKUP, PHONE, PageTest, upload
from harness import ALL_MODELS, PHOTO, SAM, SPEECH, Server, warploom
from PIL import Image, ImageChops
from playwright.sync_api import expect


def opened(encoded):
    return Image.open(io.BytesIO(base64.b64decode(encoded)))


class Media(PageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        # It finds no ffmpeg.
        cls.server = Server(*ALL_MODELS, launcher=["env", "PATH=/nonexistent"])
        cls.addClassCleanup(cls.server.close)

    def test_dropped_audio_gives_timed_text_that_seeks(self):
        self.open("#transcribe")
        self.set_options(language="de")
        with self.page.expect_response("**/v1/audio/transcriptions") as response:
            self.drop(upload(SPEECH, MARKUP, "audio/flac"))
        segments = response.value.json()["segments"]
        expect(self.shown(".status")).to_contain_text("Language: de")
        expect(self.shown(".player h2")).to_have_text(MARKUP)
        self.assertTrue(segments)
        texts = [segment["text"].strip() for segment in segments]
        self.assertEqual(self.shown("li span").all_text_contents(), texts)
        expect(self.shown("time")).to_have_text([f"0:{int(s['start']):02}" for s in segments])
        self.shown("li button").last.click()
        expect(self.shown("li button").last).to_have_attribute("aria-current", "true")

        self.choose(upload(PHOTO))
        expect(self.shown(".error")).to_contain_text("the uploaded file")
        expect(self.shown("li")).to_have_count(0)

    def test_a_recording_needs_no_ffmpeg(self):
        self.open("#transcribe")
        self.page.evaluate("""() => {
            const create = URL.createObjectURL;
            URL.createObjectURL = (file) => create(window.recorded = file);
        }""")
        self.button("Record").click()
        expect(self.shown(".status")).to_contain_text("Recording")
        self.page.wait_for_timeout(1500)  # The fake microphone beeps now and then.
        with self.page.expect_response("**/v1/audio/transcriptions") as response:
            self.button("Record").click()
        data = self.page.evaluate("async () => [...new Uint8Array(await recorded.arrayBuffer())]")
        with wave.open(io.BytesIO(bytes(data))) as sound:
            seconds = sound.getnframes() / sound.getframerate()
            self.assertGreater(max(memoryview(sound.readframes(-1)).cast("h")), 1000)
        self.assertAlmostEqual(response.value.json()["duration"], seconds, 2)
        expect(self.button("Record")).to_have_attribute("aria-pressed", "false")

    def test_an_image_is_made_and_then_edited(self):
        self.open("#imagine")
        self.set_options(size="96x64", seed=7, steps=2)
        settings = {"size": "96x64", "extra_body": {"seed": 7, "steps": 2}}
        images, save = self.server.client.images, self.shown("a[download]").first.click
        self.submit(MARKUP)
        expect(self.shown("figure img")).to_have_js_property("naturalWidth", 96)
        made = self.saved(save)
        wanted = images.generate(prompt=MARKUP, **settings)
        self.assertEqual(made, base64.b64decode(wanted.data[0].b64_json))

        self.button("Edit").click()
        self.submit("at night")
        expect(self.shown("figcaption p")).to_have_text(["at night", MARKUP])
        wanted = images.edit(prompt="at night", image=("a.png", made), **settings)
        self.assertEqual(self.saved(save), base64.b64decode(wanted.data[0].b64_json))

    def canvas(self, name):
        return opened(self.shown(name).evaluate("(c) => c.toDataURL()").partition(",")[2])

    def assert_masks(self, *prompts):
        expect(self.shown(".status")).to_contain_text("object")
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.canvas(".photo").save(folder / "a.png")
        warploom("segment", folder / "a.png", "--model", SAM, "--output-dir", folder, *prompts)
        masks = [Image.open(path).convert("L") for path in folder.glob("a.mask-*")]
        expect(self.shown(".objects li")).to_have_count(len(masks))
        drawn = self.canvas(".masks").getchannel("A").point(lambda alpha: 255 * (alpha > 0))
        wanted = Image.new("L", drawn.size)
        for mask in masks:
            wanted = ImageChops.lighter(wanted, mask)
        self.assertEqual(wanted.getextrema(), (0, 255))
        self.assertEqual(drawn.tobytes(), wanted.tobytes())

    def place(self, x, y):
        """Of a pixel, on the screen."""
        scale = self.shown(".stage").bounding_box()["width"] / self.canvas(".photo").width
        return {"x": (x + 0.5) * scale, "y": (y + 0.5) * scale}

    def test_clicks_keys_and_phrases_give_the_masks_of_the_command(self):
        self.open("#segment")
        self.choose(upload(SPEECH, MARKUP))
        expect(self.shown(".error")).to_contain_text(MARKUP)
        self.choose(upload(PHOTO))
        stage = self.shown(".stage")
        expect(stage).to_be_focused()
        self.assertEqual(self.canvas(".photo").size, (97, 70))  # Its EXIF data turns it.
        for key in ["ArrowRight"] * 5 + ["ArrowUp", "Enter"]:
            self.page.keyboard.press(key)
        self.assert_masks("--point=58,33")
        stage.click(position=self.place(10, 60), modifiers=["Shift"])
        self.assert_masks("--point=58,33", "--negative-point=10,60")
        self.set_options(threshold=0, max_objects=1)
        self.submit("shoe, red car")
        self.assert_masks("--threshold=0", "--max-objects=1", "--text", "shoe", "red car")
        expect(self.shown(".objects li")).to_contain_text(["shoe", "red car"])
        expect(self.shown(".points *")).to_have_count(0)

    def test_on_a_phone_taps_segment_and_every_control_fits(self):
        self.open("#segment", **PHONE)
        self.choose(upload(PHOTO))
        self.shown(".stage").tap(position=self.place(20, 30))
        self.button("Leave out").tap()
        self.shown(".stage").tap(position=self.place(80, 10))
        self.assert_masks("--point=20,30", "--negative-point=80,10")
        for name in ["Chat", "Transcribe", "Imagine", "Segment"]:
            self.page.get_by_role("link", name=name).tap()
            expect(self.page.locator(f"#{name.lower()}")).to_be_visible()
            self.button("Options").tap()
            for control in self.page.locator(":is(a, button, input, select):visible").all():
                expect(control).to_be_in_viewport(ratio=0.99)
            self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), 360)
