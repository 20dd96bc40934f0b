"""Compares real embedding models and a reranker with sentence-transformers, in f32.

Exits with 1 if any check fails.
"""

import argparse
import sys
import warnings
from typing import Any

import numpy as np
import sentence_transformers
from parity import report

import warploom

SENTENCES: Any = sentence_transformers
EMBEDDERS = {
    "sentence-transformers/all-MiniLM-L6-v2": None,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": None,
    "sentence-transformers/all-mpnet-base-v2": None,
    "intfloat/e5-small-v2": "query: ",
}
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = [
    "A loom holds the warp under tension, so that the weft can be woven through it.",
    "Der Webstuhl hält die Kettfäden straff; größere Stühle haben Schäfte.",
    "Le métier à tisser s'est répandu dès le Néolithique.",
    "Ткацкий станок появился в глубокой древности.",
    "Ο αργαλειός είναι ΜΗΧΑΝΗΜΑ ΥΦΑΝΣΗΣ.",
    "織機は布を織るための機械です。ｶﾀｶﾅ、ＡＢＣ、①",
    "织布机是用来织布的机器。",
    "베틀은 천을 짜는 기구이다.",
    "النول آلة تُستخدم لنسج القماش.",
    "הנול הוא מכשיר לאריגה.",
    "करघा कपड़ा बुनने का यंत्र है।",
    "กี่ทอผ้าเป็นเครื่องมือสำหรับทอผ้า",
    "Khung cửi dùng để dệt vải. İstanbul'da ﬁne dokuma",
    "  tabs\tand\r\nbreaks \u200b\u00a0 \U0001f9f6\U0001f469\u200d\U0001f467 $12.50 a_b@c.d ",
    "x",
    "Warp and weft cross at right angles. " * 90,
]
TOLERANCE = 1e-4


def compare(name: str, actual: Any, expected: Any) -> bool:
    """By the worst text."""
    errors = np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    return report(name, bool(errors.max() < TOLERANCE), f"relative L2 error {errors.max():.1e}")


def check_embedder(name: str, prompt: str | None, device: str) -> bool:
    expected = SENTENCES.SentenceTransformer(name, device="cpu").encode([*TEXTS, ""], prompt=prompt)
    model = warploom.Embedder(name, device, precision="f32")
    return compare(name, model.embed([*TEXTS, ""], prompt=prompt, truncate=True), expected)


def check_reranker(device: str) -> bool:
    query = "What does a loom do?"
    expected = SENTENCES.CrossEncoder(RERANKER, device="cpu").predict([(query, t) for t in TEXTS])
    ranking = warploom.Reranker(RERANKER, device, precision="f32").rerank(
        query, TEXTS, truncate=True
    )
    scores = np.array([[each.score] for each in sorted(ranking, key=lambda each: each.index)])
    return compare(RERANKER, scores, expected[:, None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    warnings.filterwarnings("ignore", ".*the rest is left out")
    results = [check_embedder(name, prompt, device) for name, prompt in EMBEDDERS.items()]
    sys.exit(0 if all([*results, check_reranker(device)]) else 1)


if __name__ == "__main__":
    main()
