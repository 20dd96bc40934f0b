import json
import pickle

import numpy as np
import pytest
from support import FIXTURES

import warploom as wl

CPU = wl.Device("cpu", threads=2)
VIDEO = FIXTURES / "video"
RESULTS = json.loads((VIDEO / "results.json").read_text())


def assert_as_recorded(frames: list[list[wl.TrackedObject]], name: str) -> None:
    for ours, theirs in zip(frames, RESULTS[name], strict=True):
        assert [(o.id, o.label) for o in ours] == [(o["id"], o["label"]) for o in theirs["objects"]]
        scores = [o["score"] for o in theirs["objects"]]
        assert [o.score for o in ours] == pytest.approx(scores, abs=1e-4)


def test_a_video_is_tracked_as_in_transformers() -> None:
    listed = json.loads((VIDEO / "prompts.json").read_text())
    listed[2]["mask"] = wl.read_image(VIDEO / "mask.png")[..., 0] > 0
    heard: list[str] = []
    frames = list(
        wl.Segmenter(VIDEO / "sam2", CPU).track(
            VIDEO / "clip",
            points=listed[0]["points"],
            prompts=[wl.VideoPrompt(**prompt) for prompt in listed[1:]],
            fps=10,
            on_progress=lambda task, *_: heard.append(task),
        )
    )
    assert_as_recorded([frame.objects for frame in frames], "sam2")
    assert heard == ["tracking backward"] * 7 + ["tracking"] * 22
    assert (frames[6].index, frames[6].time) == (6, 0.6)
    assert np.array_equal(frames[6].image, wl.read_image(VIDEO / "clip/6.png"))
    drawn = pickle.loads(pickle.dumps(frames[6].objects[-1]))
    assert drawn.id == 5
    assert (frames[6].overlay() != frames[6].image).any(-1)[drawn.mask].all()


def test_frames_can_be_pushed() -> None:
    sam = wl.Segmenter(VIDEO / "sam3", CPU)
    images = [wl.read_image(VIDEO / f"clip/{i}.png") for i in range(22)]
    finder = sam.tracker(["shoe", "the red person"])
    assert_as_recorded([finder.push(image) for image in images], "phrases live")

    tracker = sam.tracker()
    assert tracker.push(sam.encode(images[0])) == []
    assert [found.id for found in tracker.prompt(7, mask=VIDEO / "mask.png")] == [7]
    tracker.remove(7)
    assert tracker.push(images[1]) == []
    with pytest.raises(ValueError, match="outside the 44x30 image"):
        tracker.prompt(0, points=[(50, 1)])
