"""Writes tests/fixtures/vit for examples/classify_image.cpp: a tiny classifier with random weights,
and the top five of transformers for it and for the real one."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from make_sam3_fixtures import randomise
from PIL import Image, ImageOps

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures"
REAL = "google/vit-base-patch16-224"


def top_five(model: Any, processor: Any) -> list[dict[str, object]]:
    photo = ImageOps.exif_transpose(Image.open(FIXTURES / "sam3/photo.jpg"))
    best = model(**processor(photo, return_tensors="pt")).logits[0].softmax(0).topk(5)
    pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    return [{"label": model.config.id2label[i], "probability": p} for i, p in pairs]


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    sizes |= {"num_hidden_layers": 2, "image_size": 15, "patch_size": 5, "num_labels": 7}
    classifier: Any = transformers.ViTForImageClassification
    tiny = randomise(classifier(transformers.ViTConfig.from_dict(sizes)))
    tiny.save_pretrained(FIXTURES / "vit")
    processor: Any = transformers.ViTImageProcessor
    results = {
        "tiny": top_five(tiny, processor(size={"height": 15, "width": 15})),
        "real": top_five(classifier.from_pretrained(REAL), processor.from_pretrained(REAL)),
    }
    (FIXTURES / "vit/expected.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
