"""Checks the token loop with several real models. Exits with 1 if any check fails.

Greedy tokens must be transformers' own in f32, however the loop comes to compute them. Replies to
100 schemas must pass an independent validator.
"""

import argparse
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jsonschema
import torch
import transformers
from parity import report
from PIL import Image, ImageDraw

import warploom

SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
OTHERS = ["openai-community/gpt2", "ibm-granite/granite-3.1-1b-a400m-instruct"]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TOPICS = ["looms", "tides", "bread", "chess", "glaciers", "violins", "bees", "maps"]
QUESTIONS = [f"Write a long essay about {topic}." for topic in TOPICS]
STORY = " ".join(f"Weaver {i} makes {7 * i % 11} metres of cloth a day." for i in range(1, 16))
NEW_TOKENS = 96
# Of the smaller model: keys and values, layers, heads, tokens, features, and bytes of each.
PAGE_BYTES = 2 * 30 * 3 * 64 * 64 * 4

FIELDS: dict[str, Any] = {
    "name": {"type": "string"},
    "city": {"type": "string", "minLength": 2, "maxLength": 12},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "count": {"type": "integer"},
    "price": {"type": "number", "minimum": 0.5, "maximum": 99.5},
    "in_stock": {"type": "boolean"},
    "colour": {"enum": ["red", "green", "bleu foncé", 7, None]},
    "version": {"const": "v2"},
    "code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
    "born": {"type": "string", "format": "date"},
    "id": {"type": "string", "format": "uuid"},
    "nickname": {"type": ["string", "null"], "maxLength": 10},
    "size": {"anyOf": [{"type": "integer", "minimum": 1, "maximum": 9}, {"enum": ["S", "M"]}]},
    "point": {
        "type": "array",
        "prefixItems": [{"type": "boolean"}, {"enum": [1, 2]}],
        "items": False,
    },
    "owner": {"$ref": "#/$defs/person"},
}
PERSON = {"type": "object", "properties": {"name": FIELDS["city"]}, "required": ["name"]}


def reference(model_id: str, questions: list[str]) -> list[list[int]]:
    library: Any = transformers
    model = library.AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32)
    tokenizer = library.AutoTokenizer.from_pretrained(model_id)

    def reply(question: str) -> list[int]:
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=NEW_TOKENS)
        return list(ids[0, len(prompt) :].tolist())

    return [reply(question) for question in questions]


def ask(model: Any, question: str, **options: Any) -> Any:
    options = {"temperature": 0, "max_tokens": NEW_TOKENS} | options
    return model.chat([{"role": "user", "content": question}], **options)


def check_greedy(device: str) -> bool:
    def replies(questions: list[str], threads: int, model_id: str = SMALL, **options: Any) -> Any:
        model = warploom.Decoder(model_id, device=device, precision="f32", **options)
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda question: ask(model, question), questions))

    def check(name: str, actual: Any, expected: list[list[int]], counted: str = "") -> bool:
        """The last reply must have some of the tokens that `counted` names."""
        equal = sum(a.tokens == e for a, e in zip(actual, expected, strict=True))
        count = getattr(actual[-1], counted) if counted else len(actual[-1].tokens)
        detail = f"{equal} of {len(expected)} replies equal; {count} {counted or 'tokens'}"
        return report(name, equal == len(expected) and count > 0, detail)

    about_story = [f"{STORY} {task}" for task in ("Who is fastest?", "Repeat that text.")]
    expected, from_story = reference(SMALL, QUESTIONS), reference(SMALL, about_story)
    # Five replies start with a page each, and then need three.
    crowded = replies(QUESTIONS, 8, draft="none", cache_memory=10 * PAGE_BYTES)
    drafted = replies(about_story, 1, LARGE, draft=SMALL)
    results = [
        check("alone", replies(QUESTIONS, 1, draft="none"), expected),
        check("in a full batch", replies(QUESTIONS, 8, batch=8), expected),
        check("preempted", crowded, expected),
        check("shared prefix", replies(about_story, 1, draft="none"), from_story, "reused_tokens"),
        check("n-gram guesses", replies(about_story, 1), from_story, "accepted_tokens"),
        check("360M drafted by 135M", drafted, reference(LARGE, about_story), "accepted_tokens"),
    ]
    return all(results)


def random_object(generator: random.Random, depth: int) -> Any:
    properties = {name: FIELDS[name] for name in generator.sample(sorted(FIELDS), 3)}
    if depth > 0:
        inner = random_object(generator, generator.randrange(depth))
        listed = {"type": "array", "items": inner, "minItems": 1, "maxItems": 2}
        properties["parts"] = generator.choice([inner, listed])
    required = [name for name in properties if generator.random() < 0.8]
    closed = {"additionalProperties": False}
    return {"type": "object", "properties": properties, "required": required} | closed


def check_schemas(device: str) -> bool:
    """Each reply is timed beside a free one of its length, both with the prompt in the cache."""
    model = warploom.Decoder(SMALL, device=device, draft="none")
    question = "Describe a person and something that they sell, briefly, in JSON."
    ask(model, question, json_schema=PERSON)
    valid, constrained, free = 0, 0.0, 0.0
    for seed in range(100):
        schema = random_object(random.Random(seed), seed % 3) | {"$defs": {"person": PERSON}}
        began = time.perf_counter()
        reply = ask(
            model, question, json_schema=schema, max_tokens=1000, temperature=0.7, seed=seed
        )
        between, length = time.perf_counter(), len(reply.tokens)
        ask(model, question, min_tokens=length, max_tokens=length, temperature=0.7, seed=seed)
        constrained, free = constrained + between - began, free + time.perf_counter() - between
        try:
            jsonschema.validate(
                json.loads(reply.text), schema, format_checker=jsonschema.FormatChecker()
            )
            valid += 1
        except (json.JSONDecodeError, jsonschema.ValidationError) as error:
            print(f"    schema {seed}, {reply.finish_reason}: {reply.text[:200]!r}: {error}")
    detail = f"{valid} of 100 valid, at {free / constrained:.0%} of the free speed"
    return report("JSON schemas", valid == 100, detail)


def check_tools(device: str) -> bool:
    """The model's template knows no tools, and it was not trained to call any."""
    model = warploom.Decoder(LARGE, device=device)
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"name": "get_weather", "description": "The weather now.", "parameters": city}]
    chat: list[dict[str, Any]] = [{"role": "user", "content": "What is the weather in Paris?"}]
    reply = model.chat(chat, tools=tools, tool_choice={"name": "get_weather"}, max_tokens=100)
    calls = [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
    chat += [
        {"role": "assistant", "tool_calls": reply.tool_calls},
        {"role": "tool", "content": "Rain, and 12 degrees."},
    ]
    degrees = {
        "type": "object",
        "properties": {"degrees": {"type": "integer"}},
        "required": ["degrees"],
    }
    answer = json.loads(model.chat(chat, json_schema=degrees, max_tokens=100).text)
    is_right = calls == [("get_weather", {"city": "Paris"})] and answer == {"degrees": 12}
    return report("A forced call and a structured reply", is_right, f"{calls}, then {answer}")


def check_other(model_id: str, device: str) -> bool:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_id)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32)
    ours = warploom.Decoder(model_id, device=device, precision="f32")
    equal = 0
    for text in (STORY, *QUESTIONS[:3]):
        ids = tokenizer(text, return_tensors="pt").input_ids
        made = theirs.generate(ids, max_new_tokens=NEW_TOKENS, do_sample=False)[0, ids.shape[1] :]
        equal += ours.complete(text, max_tokens=NEW_TOKENS, temperature=0).tokens == made.tolist()
    return report(model_id, equal == 4, f"{equal} of 4 greedy continuations are equal")


def drawing(width: int, height: int) -> Image.Image:
    image = Image.new("RGB", (width, height), "skyblue")
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 0.7 * height, width, height), "green")
    pen.circle((0.3 * width, 0.4 * height), min(width, height) / 5, "red")
    pen.text((0.55 * width, 0.3 * height), "LOOM", "black", font_size=width / 8)
    return image


def check_images(device: str) -> bool:
    library: Any = transformers
    processor = library.AutoProcessor.from_pretrained(SMOLVLM, backend="pil")
    theirs = library.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    ours = warploom.Decoder(SMOLVLM, device=device, precision="f32")
    sizes, equal = [(640, 427), (301, 1203), (2500, 600), (97, 97)], 0
    for size in sizes:
        image = {"type": "image", "image": drawing(*size)}
        chat = [{"role": "user", "content": [image, {"type": "text", "text": "Describe it."}]}]
        inputs = processor.apply_chat_template(
            chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        made = theirs.generate(**inputs, max_new_tokens=NEW_TOKENS)[0].tolist()
        reply = ours.chat(chat, max_tokens=NEW_TOKENS)
        equal += reply.prompt_tokens + reply.tokens == made
    return report(SMOLVLM, equal == len(sizes), f"{equal} of {len(sizes)} replies are equal")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    torch.set_grad_enabled(False)
    results = [
        check_greedy(device),
        check_images(device),
        check_schemas(device),
        check_tools(device),
    ]
    results += [check_other(model_id, device) for model_id in OTHERS]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
