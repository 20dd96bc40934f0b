"""The further fields of chats, the other forms of a chat, embeddings and reranking."""

import base64
import json
import unittest

import anthropic
import openai
from harness import CHAT, EXPECTED, FIXTURES, GREETING, PHOTO, Server, warploom

VISION, EMBEDDER, RERANKER = (
    FIXTURES / name for name in ("vision/smolvlm", "embedding/bert", "embedding/bert_reranker")
)
TEXT = EXPECTED["chat"]["text"]


class TextRoutes(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = Server(CHAT, VISION, EMBEDDER, RERANKER)
        cls.addClassCleanup(cls.server.close)
        cls.client = cls.server.client
        cls.anthropic = cls.enterClassContext(cls.server.anthropic())

    def chat(self, **options):
        usual = {"model": "chat", "messages": GREETING, "max_tokens": 24}
        return self.client.chat.completions.create(**usual | options)

    def respond(self, **options):
        usual = {
            "model": "chat",
            "instructions": "Be brief.",
            "input": "Hello",
            "max_output_tokens": 24,
        }
        return self.client.responses.create(**usual | options)

    def message(self, **options):
        usual = {"model": "chat", "system": "Be brief.", "messages": GREETING[1:], "max_tokens": 24}
        return self.anthropic.messages.create(**usual | options)

    def command(self, *flags):
        line = ["generate", "Hello", "--model", CHAT, "--system=Be brief.", "--max-tokens=24"]
        return json.loads(warploom(*line, "--format=json", *flags).stdout)

    def test_each_form_of_a_chat_matches_transformers(self):
        response, message = self.respond(), self.message()
        self.assertEqual((response.output_text, response.status), (TEXT, "incomplete"))
        self.assertEqual(response.usage.input_tokens, len(EXPECTED["chat"]["prompt_tokens"]))
        self.assertEqual((message.content[0].text, message.stop_reason), (TEXT, "max_tokens"))
        stopped = self.message(stop_sequences=["never", TEXT[-4:]])
        self.assertEqual((stopped.stop_reason, stopped.stop_sequence), ("stop_sequence", TEXT[-4:]))

    def test_a_reply_that_has_begun_is_continued(self):
        start = [*GREETING, {"role": "assistant", "content": "Well,"}]
        chat = self.chat(messages=start, extra_body={"continue_final_message": True})
        message = self.message(messages=start[1:])
        self.assertEqual(message.content[0].text, chat.choices[0].message.content)
        self.assertLess(chat.usage.prompt_tokens, self.chat(messages=start).usage.prompt_tokens)
        self.assertGreater(chat.usage.prompt_tokens, self.chat().usage.prompt_tokens)

    def test_the_blocks_of_claude_code_give_the_prompt_of_their_text(self):
        def text(words):
            return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

        header = text("x-anthropic-billing-header: cc_version=2;")
        self.assertEqual(self.message(system=[header, text("Be brief.")]).content[0].text, TEXT)
        source = {"type": "text", "media_type": "text/plain", "data": "Hello"}
        user = {"role": "user", "content": [{"type": "document", "source": source}]}
        late = {"role": "system", "content": [text("Rhyme.")]}
        self.assertEqual(
            self.message(messages=[user, late]).content[0].text,
            self.chat(messages=[*GREETING, late]).choices[0].message.content,
        )

    def test_an_empty_result_and_an_editors_many_stops_are_taken(self):
        def reply(content):
            result = {"role": "tool", "tool_call_id": "1", "content": content}
            return self.chat(messages=[*GREETING, result]).choices[0].message.content

        self.assertEqual(reply(None), reply(""))
        stops = [f"<stop {number}>" for number in range(30)]
        self.assertEqual(self.chat(stop=stops).choices[0].message.content, TEXT)

    def test_logprobs(self):
        whole = self.chat(logprobs=True, top_logprobs=3).choices[0].logprobs.content
        self.assertEqual(len(whole), 24)
        for place, wanted in zip(whole, self.command("--logprobs=3")["logprobs"], strict=True):
            self.assertAlmostEqual(place.logprob, wanted["logprob"], 4)
            self.assertEqual(
                [len(place.top_logprobs), place.top_logprobs[0].bytes], [3, place.bytes]
            )
        chunks = [chunk.choices[0].logprobs for chunk in self.chat(logprobs=True, stream=True)]
        streamed = [place.bytes for chunk in chunks if chunk for place in chunk.content]
        self.assertEqual(streamed, [place.bytes for place in whole])
        raw = self.client.completions.create(model="chat", prompt="Hello", max_tokens=5, logprobs=1)
        listed = raw.choices[0].logprobs
        self.assertEqual(
            [{t: p} for t, p in zip(listed.tokens, listed.token_logprobs, strict=True)],
            listed.top_logprobs,
        )

    def test_bias_and_penalties(self):
        biased = self.chat(logit_bias={"64": 100}, max_tokens=3).choices[0].message.content
        self.assertEqual(biased, "aaa")
        wanted = self.command("--presence-penalty=1.5", "--frequency-penalty=2")["text"]
        reply = self.chat(presence_penalty=1.5, frequency_penalty=2).choices[0].message.content
        self.assertEqual(reply, wanted)
        self.assertNotEqual(reply, TEXT)

    def test_a_schema_keeps_its_order_in_each_form(self):
        properties = {"z": {"const": 1}, "a": {"enum": ["é"]}}
        schema = {"type": "object", "properties": properties, "required": ["z", "a"]}
        form = {"type": "json_schema", "name": "pair", "schema": schema}
        chat = self.chat(response_format={"type": "json_schema", "json_schema": form})
        older = self.chat(response_format={"type": "json_object", "schema": schema})
        for text in (
            chat.choices[0].message.content,
            older.choices[0].message.content,
            self.respond(text={"format": form}).output_text,
            self.message(output_config={"format": form}).content[0].text,
        ):
            self.assertEqual(text, '{"z": 1, "a": "é"}')
        free = self.chat(response_format={"type": "json_object"}, max_tokens=1)
        self.assertEqual(free.choices[0].message.content, "{")

    def test_images_in_each_form_match_the_command(self):
        line = ["generate", "What?", "--image", PHOTO, "--model", VISION, "--max-tokens=8"]
        wanted = json.loads(warploom(*line, "--format=json").stdout)["text"]
        data = base64.b64encode(PHOTO.read_bytes()).decode()
        url, question = f"data:image/jpeg;base64,{data}", {"type": "text", "text": "What?"}

        def turn(*parts):
            return [{"role": "user", "content": parts}]

        chat = self.chat(
            model="smolvlm",
            max_tokens=8,
            messages=turn({"type": "image_url", "image_url": {"url": url}}, question),
        )
        parts = {"type": "input_image", "image_url": url}, question | {"type": "input_text"}
        response = self.respond(
            model="smolvlm", instructions=None, input=turn(*parts), max_output_tokens=8
        )
        source = {"type": "base64", "media_type": "image/jpeg", "data": data}
        message = self.message(
            model="smolvlm",
            system="",
            max_tokens=8,
            messages=turn({"type": "image", "source": source}, question),
        )
        texts = [chat.choices[0].message.content, response.output_text, message.content[0].text]
        self.assertEqual(texts, [wanted] * 3)

        asked = self.server.metric('requests_total{route="/health"')
        for bad, cause in [
            (f"{self.server.url}/health", "fetches nothing"),
            (f"file://{PHOTO}", "fetches nothing"),
            ("data:image/png;base64,@@@@", "not valid base64"),
            ("data:image/png;base64,AAAA", "cannot be read"),
        ]:
            with self.assertRaisesRegex(openai.BadRequestError, cause):
                self.chat(
                    model="smolvlm", messages=turn({"type": "image_url", "image_url": {"url": bad}})
                )
        self.assertEqual(self.server.metric('requests_total{route="/health"'), asked)

    def test_errors_have_the_shape_and_the_code_that_clients_expect(self):
        long = [{"role": "user", "content": "x" * 300}]
        for call in (
            lambda: self.chat(messages=long),
            lambda: self.respond(input=long, stream=True),
        ):
            with self.assertRaises(openai.BadRequestError) as caught:
                call()
            self.assertEqual(caught.exception.code, "context_length_exceeded")
        with self.assertRaisesRegex(
            anthropic.BadRequestError, "prompt is too long.*invalid_request"
        ):
            self.message(messages=long)
        self.assertRaises(anthropic.NotFoundError, self.message, model="claude")
        with self.assertRaisesRegex(openai.BadRequestError, "stored state"):
            self.respond(previous_response_id="resp_1")

    def test_bad_tools_are_refused_with_the_cause(self):
        def tool(name="f", **more):
            return {"type": "function", "function": {"name": name} | more}

        call = tool(arguments="{oops") | {"id": "1"}
        for options, cause in [
            ({"tools": [tool(), tool()]}, "two tools are named 'f'"),
            ({"tools": [tool("a b")]}, "the name of tool 1"),
            (
                {"tools": [tool(parameters=[1])]},
                r"tools\[0\].function.parameters.* must be an object",
            ),
            ({"tools": [tool()], "tool_choice": tool("g")}, "'g', is not among the tools"),
            ({"tool_choice": "required"}, "there are no tools"),
            (
                {"messages": [{"role": "assistant", "tool_calls": [call]}]},
                "an earlier call gave to 'f'",
            ),
            ({"tools": [tool(strict=True, parameters={"not": {}})]}, "'f' is strict.*'not'"),
            ({"reasoning_effort": "some"}, "none, low, medium or high"),
        ]:
            with self.assertRaises(openai.BadRequestError, msg=cause) as caught:
                self.chat(**options)
            self.assertRegex(caught.exception.body["message"], cause)

    def test_embeddings_match_the_command(self):
        texts = ["A loom.", "Warp and weft"]
        line = ["embed", *texts, "--model", EMBEDDER, "--format=json"]
        for options, flags in [
            ({}, []),
            ({"encoding_format": "float", "dimensions": 5}, ["--dimensions=5"]),
        ]:
            wanted = json.loads(warploom(*line, *flags).stdout)["embeddings"]
            reply = self.client.embeddings.create(input=texts, model="bert", **options)
            for item, vector in zip(reply.data, wanted, strict=True):
                for a, b in zip(item.embedding, vector, strict=True):
                    self.assertAlmostEqual(a, b, 5)
            self.assertGreater(reply.usage.prompt_tokens, 4)
        self.assertEqual(len(self.client.embeddings.create(input="One", model="bert").data), 1)
        for given, cause in [([[1, 2]], "token ids"), ([], "1 to 2048"), ("a " * 5000, "tokens")]:
            with self.assertRaisesRegex(openai.BadRequestError, cause):
                self.client.embeddings.create(input=given, model="bert")

    def test_the_operator_may_have_long_texts_cut(self):
        server = Server(EMBEDDER, "--truncate")
        self.addCleanup(server.close)
        create = server.client.embeddings.create
        long, longer = create(input=["a " * 5000, "a " * 6000], model="bert").data
        self.assertEqual(long.embedding, longer.embedding)
        with self.assertRaisesRegex(openai.BadRequestError, "longer than"):
            create(input="a " * 5000, model="bert", extra_body={"truncate": False})

    def test_reranking_matches_the_command(self):
        documents = ["A loom.", "Warp and weft", "Sheep"]
        line = ["rerank", "Wool?", *documents, "--model", RERANKER, "--format=json"]
        wanted = json.loads(warploom(*line).stdout)["results"][:2]
        body = {"query": "Wool?", "documents": [{"text": documents[0]}, *documents[1:]], "top_n": 2}
        status, reply = self.server.send("/v1/rerank", json.dumps(body).encode())
        self.assertEqual(status, 200)
        newer = self.server.send("/v2/rerank", json.dumps(body).encode())[1]
        self.assertEqual(json.loads(newer)["results"], json.loads(reply)["results"])
        for result, other in zip(json.loads(reply)["results"], wanted, strict=True):
            self.assertEqual(result["document"]["text"], documents[other["index"]])
            self.assertAlmostEqual(result["relevance_score"], other["relevance_score"], 5)
