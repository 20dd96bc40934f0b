"""Makes the tiny embedding models and rerankers in tests/fixtures/embedding.

Each folder is as sentence-transformers saves it. Its expected.json has what that library makes of
some texts.
"""

import io
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import sentence_transformers
import sentencepiece
import tokenizers
import torch
import transformers
from make_decoder_fixtures import GEMMA, SMALL, randomise
from sentencepiece import sentencepiece_model_pb2

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/embedding"
LIBRARY: Any = transformers
TOKENIZERS: Any = tokenizers
SENTENCES: Any = sentence_transformers
MODULES: Any = SENTENCES.sentence_transformer.modules

Settings = dict[str, Any]

CORPUS = [
    "The weaver's thread isn't there; they are weaving other threads.",
    "Der Webstuhl für Gewebe, el telar, le métier à tisser!",
    "Ткацкий станок. 織機で布を織る。 query: 12,345 looms",
]
TEXTS = [
    *CORPUS,
    "",
    "a",
    "  ÉCRU\u00a0 é\u0301\tﬁne ｗeave\x00\u200b \U0001f9f6\U0001f9f6 wörd~$ ",
    "weaver" * 20,
    " ".join(CORPUS * 4),
]
QUERY = "What are they weaving?"
ENCODER: Settings = {
    "hidden_size": 21,
    "intermediate_size": 29,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": 202,
    "layer_norm_eps": 1e-3,
}
# From code points to code points. The last rule is for a whole grapheme.
CHARACTER_MAP = "FB01\t66 69\nFF57\t77\nA0\t20\n9\t20\n200B\t\nE9 301\t65\n"


def word_pieces(names: list[str]) -> dict[str, int]:
    trained = TOKENIZERS.BertWordPieceTokenizer()
    trained.train_from_iterator(CORPUS, 100, 1, special_tokens=names, show_progress=False)
    rest = sorted(set(trained.get_vocab()) - set(names))
    return {name: index for index, name in enumerate([*names, *rest])}


def unigram_tokenizer() -> Any:
    written = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write(CHARACTER_MAP)
        rules.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=written,
            vocab_size=70,
            normalization_rule_tsv=rules.name,
            minloglevel=2,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())
    names = [(name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>")]
    return LIBRARY.XLMRobertaTokenizer(
        [*names, *((piece.piece, piece.score) for piece in model.pieces[3:]), ("<mask>", 0.0)],
        _spm_precompiled_charsmap=model.normalizer_spec.precompiled_charsmap,
    )


def byte_tokenizer() -> Any:
    alphabet = sorted(TOKENIZERS.pre_tokenizers.ByteLevel.alphabet())
    names = {name: index for index, name in enumerate([*alphabet, "th"])}
    bpe = TOKENIZERS.Tokenizer(TOKENIZERS.models.BPE(names, [("t", "h")]))
    bpe.pre_tokenizer = TOKENIZERS.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = TOKENIZERS.decoders.ByteLevel()
    bpe.add_special_tokens(["</s>"])
    bpe.post_processor = TOKENIZERS.processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 257)]
    )
    return LIBRARY.PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="</s>", pad_token="</s>")


def save_network(folder: str, settings: Settings, tokenizer: Any, maker: Any) -> None:
    config = LIBRARY.AutoConfig.for_model(**settings | {"vocab_size": len(tokenizer)})
    model = maker.from_config(config)
    randomise(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save(name: str, model: Any, expected: Settings) -> None:
    model.bfloat16().save(str(FOLDER / name), create_model_card=False)
    (FOLDER / name / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")


def rounded(values: Any) -> Any:
    return values.astype("float64").round(7).tolist()


def save_embedder(name: str, settings: Settings, tokenizer: Any, after: list[Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        save_network(folder, settings, tokenizer, LIBRARY.AutoModel)
        network = MODULES.Transformer(folder, max_seq_length=160)
    for module in after:
        randomise(module)
    model = SENTENCES.SentenceTransformer(modules=[network, *after], prompts={"query": "query: "})
    expected = {
        "texts": TEXTS,
        "ids": network.tokenizer(TEXTS)["input_ids"],
        "decoded": network.tokenizer.backend_tokenizer.decode(tokenizer(TEXTS[0])["input_ids"]),
        "vectors": rounded(model.encode(TEXTS)),
        "queries": rounded(model.encode(TEXTS, prompt_name="query")),
    }
    save(name, model, expected)


def save_reranker(name: str, settings: Settings, tokenizer: Any, **options: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        maker = LIBRARY.AutoModelForSequenceClassification
        save_network(folder, settings | {"num_labels": 1}, tokenizer, maker)
        model = SENTENCES.CrossEncoder(folder, max_length=60, **options)
    queries = [QUERY, " ".join(CORPUS)]
    # An empty second text would count as none.
    documents = [text for text in TEXTS if text]
    scores = [rounded(model.predict([(query, text) for text in documents])) for query in queries]
    save(name, model, {"queries": queries, "documents": documents, "scores": scores})


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    pieces = LIBRARY.BertTokenizer(word_pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]))
    mpnet = LIBRARY.MPNetTokenizer(word_pieces(["<s>", "<pad>", "</s>", "[UNK]", "<mask>"]))
    unigram = unigram_tokenizer()
    bert = ENCODER | {"model_type": "bert"}
    roberta = ENCODER | {"model_type": "xlm-roberta", "type_vocab_size": 1}
    decoder = {"max_position_embeddings": 200, "num_hidden_layers": 3}
    pooling, dense, normalize = MODULES.Pooling, MODULES.Dense, MODULES.Normalize
    plain: Settings = {"bias": False, "activation_function": None}

    save_embedder("bert", bert, pieces, [pooling(21), normalize()])
    save_embedder("xlm_roberta", roberta, unigram, [pooling(21, "cls"), dense(21, 9)])
    modes = ("max", "mean_sqrt_len_tokens", "weightedmean")
    save_embedder("mpnet", ENCODER | {"model_type": "mpnet"}, mpnet, [pooling(21, modes, False)])
    qwen3 = SMALL | decoder | {"model_type": "qwen3"}
    save_embedder("qwen3", qwen3, byte_tokenizer(), [pooling(24, "lasttoken"), normalize()])
    gemma = GEMMA | decoder | {"use_bidirectional_attention": True, "sliding_window": 12}
    gemma |= {"num_hidden_layers": 6, "sliding_window_pattern": 6, "query_pre_attn_scalar": 8}
    after = [pooling(24), dense(24, 40, **plain), dense(40, 24, **plain), normalize()]
    save_embedder("gemma", gemma, byte_tokenizer(), after)
    save_reranker("bert_reranker", bert, pieces, activation_fn=torch.nn.Identity())
    save_reranker("xlm_roberta_reranker", roberta, unigram)


if __name__ == "__main__":
    main()
