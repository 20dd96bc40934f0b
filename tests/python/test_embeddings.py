import json
import pickle

import numpy as np
import pytest
from support import FIXTURES

import warploom as wl


def known(name):
    return json.loads((FIXTURES / "embedding" / name / "expected.json").read_text())


def test_an_embedder_gives_the_vectors_of_sentence_transformers():
    model, expected = wl.Embedder(FIXTURES / "embedding/bert", "cpu"), known("bert")
    assert (model.dimensions, model.max_tokens) == (21, 160)
    with pytest.warns(match="left out"):
        vectors = model.embed(iter(expected["texts"]), prompt_name="query", truncate=True)
    np.testing.assert_allclose(vectors, expected["queries"], atol=1e-5)
    np.testing.assert_allclose(model.embed(expected["texts"][0]), expected["vectors"][0], atol=1e-5)
    with pytest.raises(wl.errors.InvalidArgumentError, match="longer than the 160 tokens"):
        model.embed(expected["texts"])
    with pytest.raises(TypeError, match="index 1 is a float"):
        model.embed(["a", float("nan")])


def test_a_reranker_puts_the_best_first():
    model, expected = (
        wl.Reranker(FIXTURES / "embedding/bert_reranker", "cpu"),
        known("bert_reranker"),
    )
    with pytest.warns(match="left out"):
        ranking = model.rerank(expected["queries"][0], expected["documents"], truncate=True)
    scores = np.array(expected["scores"][0])
    assert [each.index for each in ranking] == np.argsort(-scores, kind="stable").tolist()
    assert pickle.loads(pickle.dumps(ranking[0])).score == pytest.approx(scores.max(), abs=1e-5)
