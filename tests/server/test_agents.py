"""Loops of tool calls through the official clients, in each family's format."""

import asyncio
import json
import tempfile
import unittest
from pathlib import Path

import agents
import anthropic
import openai
from harness import Server
from scripted import ANSWER, FAMILIES, HAVE_ONE_CALL, THOUGHT, TIME, WEATHER, write_model


def schema(**types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": list(types)}


SCHEMAS = {"get_weather": schema(city="string"), "get_time": schema(city="string", hours="integer")}
RESULTS = {"get_weather": "<sunny>", "get_time": "<noon>"}
CALLS = [("get_weather", WEATHER), ("get_time", TIME)]
FUNCTIONS = [{"name": name, "parameters": parameters} for name, parameters in SCHEMAS.items()]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
ANTHROPIC_TOOLS = [
    {"name": name, "input_schema": parameters} for name, parameters in SCHEMAS.items()
]


def calls_of(message):
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]


def thought_of(family):
    return THOUGHT if FAMILIES[family][2] else None


class Agents(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.server = Server(*(write_model(folder, family) for family in FAMILIES), key="secret")
        cls.addClassCleanup(cls.server.close)
        cls.anthropic = cls.enterClassContext(cls.server.anthropic("secret"))

    def cases(self):
        return [(family, stream) for family in FAMILIES for stream in (False, True)]

    def chat(self, family, messages, stream=False, **options):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        options = {
            "model": family,
            "messages": messages,
            "tools": TOOLS,
            "max_tokens": 200,
        } | options
        completions = self.server.client.chat.completions
        if not stream:
            return completions.create(**options).choices[0]
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in completions.create(**options, stream=True):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot.choices[0]

    def test_chat_completions(self):
        for family, stream in self.cases():
            with self.subTest(family=family, stream=stream):
                messages = [{"role": "user", "content": "Well?"}]
                for call in CALLS:
                    choice = self.chat(family, messages, stream)
                    message = choice.message
                    self.assertEqual((calls_of(message), message.content), ([call], None))
                    self.assertEqual(choice.finish_reason, "tool_calls")
                    thought = thought_of(family) if call is CALLS[0] else None
                    self.assertEqual(getattr(message, "reasoning_content", None), thought)
                    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id}
                    messages += [message, result | {"content": RESULTS[call[0]]}]
                last = self.chat(family, messages, stream)
                self.assertEqual((last.message.content, last.finish_reason), (ANSWER, "stop"))

    def test_responses(self):
        tools = [{"type": "function"} | function for function in FUNCTIONS]
        responses = self.server.client.responses

        def respond(family, items, stream):
            options = {"model": family, "input": items, "tools": tools, "instructions": "Help."}
            if not stream:
                return responses.create(**options)
            with responses.stream(**options) as events:
                numbers = [event.sequence_number for event in events]
                self.assertEqual(numbers, list(range(len(numbers))))
                return events.get_final_response()

        for family, stream in self.cases():
            with self.subTest(family=family, stream=stream):
                items = [{"role": "user", "content": "Well?"}]
                for name, arguments in CALLS:
                    *before, call = respond(family, items, stream).output
                    self.assertEqual((call.name, json.loads(call.arguments)), (name, arguments))
                    thoughts = [THOUGHT] if thought_of(family) and len(items) == 1 else []
                    self.assertEqual([item.content[0].text for item in before], thoughts)
                    result = {"type": "function_call_output", "call_id": call.call_id}
                    items += [*before, call, result | {"output": RESULTS[name]}]
                last = respond(family, items, stream)
                self.assertEqual((last.output_text, last.status), (ANSWER, "completed"))

    def test_responses_with_the_tools_of_codex(self):
        weather, time = {"type": "function"} | FUNCTIONS[0], {"type": "function", "name": "now"}
        space = {"type": "namespace", "name": "clock", "description": "", "tools": [time]}
        options = {"model": "hermes", "tools": [weather, space, {"type": "web_search"}]}
        create = self.server.client.responses.create
        self.assertEqual(create(input="Well?", **options).output[-1].name, "get_weather")
        options["tools"] = [space, {"type": "web_search"}]
        # The script knows no namespace, so the grammar has to make it write one.
        forced = {"tool_choice": "required", "parallel_tool_calls": False}
        call = create(input="<sunny>", **options, **forced).output[-1]
        self.assertEqual((call.namespace, call.name), ("clock", "now"))
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "<noon>"}
        self.assertEqual(create(input=[call, result], **options).output_text, ANSWER)
        with self.assertRaisesRegex(openai.BadRequestError, "tool_choice"):
            create(input="Well?", **options, tool_choice={"type": "web_search"})

    def test_a_tool_that_claude_code_has_looked_up_is_named_to_the_model(self):
        call = {"type": "tool_use", "id": "1", "name": "get_time", "input": {}}
        found = [{"type": "tool_reference", "tool_name": "<noon>"}]
        result = {"type": "tool_result", "tool_use_id": "1", "content": found}
        messages = [
            {"role": "user", "content": "Well?"},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]
        self.assertEqual(self.message("hermes", messages).content[0].text, ANSWER)

    def message(self, family, messages, stream=False, **options):
        options |= {"model": family, "messages": messages, "tools": ANTHROPIC_TOOLS}
        if not stream:
            return self.anthropic.messages.create(max_tokens=200, **options)
        with self.anthropic.messages.stream(max_tokens=200, **options) as events:
            return events.get_final_message()

    def test_anthropic_messages(self):
        for family, stream in self.cases():
            with self.subTest(family=family, stream=stream):
                messages = [{"role": "user", "content": "Well?"}]
                for name, arguments in CALLS:
                    reply = self.message(family, messages, stream, thinking={"type": "adaptive"})
                    *before, call = reply.content
                    self.assertEqual((call.name, call.input), (name, arguments))
                    self.assertEqual(reply.stop_reason, "tool_use")
                    thoughts = [THOUGHT] if thought_of(family) and len(messages) == 1 else []
                    self.assertEqual([block.thinking for block in before], thoughts)
                    result = {
                        "type": "tool_result",
                        "tool_use_id": call.id,
                        "content": RESULTS[name],
                    }
                    messages += [
                        {"role": "assistant", "content": reply.content},
                        {"role": "user", "content": [result]},
                    ]
                last = self.message(family, messages, stream)
                self.assertEqual(
                    ([b.text for b in last.content], last.stop_reason), ([ANSWER], "end_turn")
                )
                count = self.anthropic.messages.count_tokens(
                    model=family, messages=messages, tools=ANTHROPIC_TOOLS
                )
                self.assertEqual(
                    count.input_tokens, last.usage.input_tokens + last.usage.cache_read_input_tokens
                )

    def test_the_agents_sdk(self):
        """Its tools are strict, so the scripts must also pass each format's grammar."""
        agents.set_tracing_disabled(True)
        made = []

        @agents.function_tool
        def get_weather(city: str) -> str:
            made.append(("get_weather", {"city": city}))
            return RESULTS["get_weather"]

        @agents.function_tool
        def get_time(city: str, hours: int) -> str:
            made.append(("get_time", {"city": city, "hours": hours}))
            return RESULTS["get_time"]

        async def answer(kind, family, stream):
            plain = openai.DefaultAsyncHttpxClient(trust_env=False)
            async with openai.AsyncOpenAI(
                base_url=f"{self.server.url}/v1", api_key="secret", http_client=plain
            ) as client:
                agent = agents.Agent(
                    "Guide", tools=[get_weather, get_time], model=kind(family, client)
                )
                if not stream:
                    return (await agents.Runner.run(agent, "Well?")).final_output
                run = agents.Runner.run_streamed(agent, "Well?")
                async for _ in run.stream_events():
                    pass
                return run.final_output

        for kind in (agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel):
            for family, stream in self.cases():
                with self.subTest(kind=kind.__name__, family=family, stream=stream):
                    made.clear()
                    self.assertEqual(asyncio.run(answer(kind, family, stream)), ANSWER)
                    self.assertEqual(made, CALLS)

    def test_parallel_calls(self):
        both = [("get_time", {"city": "Rome", "hours": 1}), ("get_weather", {"city": "Lima"})]
        for family, stream in self.cases():
            with self.subTest(family=family, stream=stream):
                wanted = both[: 1 if family in HAVE_ONE_CALL else 2]
                for choice in ("auto", "required"):
                    message = self.chat(family, "<both>", stream, tool_choice=choice).message
                    self.assertEqual(calls_of(message), wanted)
                    self.assertEqual(len({call.id for call in message.tool_calls}), len(wanted))
                alone = self.chat(family, "<both>", stream, parallel_tool_calls=False)
                self.assertEqual(
                    (calls_of(alone.message), alone.finish_reason), (both[:1], "tool_calls")
                )

    def test_a_forced_call_has_its_schema_whatever_the_model_would_say(self):
        properties = {
            "yarn": {"enum": ["wool", "12"]},
            "dyed": {"type": "boolean"},
            "ply": {"type": "integer", "minimum": 2, "maximum": 4},
        }
        parameters = {"type": "object", "properties": properties, "required": list(properties)}
        tools = [
            *TOOLS,
            {"type": "function", "function": {"name": "spin", "parameters": parameters}},
        ]
        choice = {"type": "function", "function": {"name": "spin"}}
        for family in FAMILIES:
            for seed in range(3):
                with self.subTest(family=family, seed=seed):
                    reply = self.chat(
                        family,
                        "<noon>",
                        tools=tools,
                        tool_choice=choice,
                        seed=seed,
                        temperature=9,
                        max_tokens=3000,
                    )
                    ((name, arguments),) = calls_of(reply.message)
                    self.assertEqual((name, list(arguments)), ("spin", list(properties)))
                    self.assertIn(arguments["yarn"], ["wool", "12"])
                    self.assertIsInstance(arguments["dyed"], bool)
                    self.assertIn(arguments["ply"], [2, 3, 4])

    def test_a_schema_holds_the_answer_and_not_the_reasoning(self):
        wanted = {
            "type": "json_schema",
            "json_schema": {"name": "x", "schema": schema(warm="boolean")},
        }
        for family in FAMILIES:
            with self.subTest(family):
                message = self.chat(family, "Well?", tools=[], response_format=wanted).message
                self.assertIsInstance(json.loads(message.content)["warm"], bool)
                self.assertEqual(getattr(message, "reasoning_content", None), thought_of(family))
                calling = self.chat(family, "Well?", response_format=wanted).message
                self.assertEqual(calls_of(calling), CALLS[:1])

    def test_no_call_is_made_without_leave(self):
        reply = self.chat("hermes", "<sunny>", tool_choice="none")
        self.assertEqual((reply.message.tool_calls, reply.finish_reason), (None, "stop"))
        self.assertIn("get_time", reply.message.content)

    def test_anthropic_chooses_tools_and_hides_thinking(self):
        def blocks(text, **choice):
            reply = self.message("hermes", [{"role": "user", "content": text}], tool_choice=choice)
            return [getattr(block, "name", block.type) for block in reply.content]

        self.assertEqual(blocks("Well?", type="auto"), ["get_weather"])
        self.assertEqual(blocks("<both>", type="any"), ["get_time", "get_weather"])
        self.assertEqual(blocks("<both>", type="any", disable_parallel_tool_use=True), ["get_time"])
        self.assertEqual(blocks("<sunny>", type="tool", name="get_time"), ["get_time"])
        self.assertEqual(blocks("<sunny>", type="none"), ["text"])
        with (
            self.server.anthropic("wrong") as stranger,
            self.assertRaises(anthropic.AuthenticationError) as caught,
        ):
            stranger.messages.count_tokens(model="hermes", messages=[])
        self.assertEqual(caught.exception.body["error"]["type"], "authentication_error")
