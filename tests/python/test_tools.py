import json
import pickle
import sys

import pytest
from support import ROOT

import warploom as wl

sys.path.append(str(ROOT / "tests/server"))
from scripted import ANSWER, THOUGHT, TIME, WEATHER, write_model

TOOLS = [{"name": "get_weather"}, {"type": "function", "function": {"name": "get_time"}}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return wl.Decoder(write_model(tmp_path_factory.mktemp("scripted"), "hermes"), "cpu")


def calls_of(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]


def test_a_loop_of_two_calls(model):
    messages, thoughts, heard = [{"role": "user", "content": "Well?"}], [], []
    for call, result in [(("get_weather", WEATHER), "<sunny>"), (("get_time", TIME), "<noon>")]:
        reply = model.chat(
            messages, tools=TOOLS, on_reasoning=thoughts.append, on_tool_call=heard.append
        )
        assert (calls_of(reply), reply.text, reply.finish_reason) == ([call], "", "tool_calls")
        assert calls_of(pickle.loads(pickle.dumps(reply))) == [call]
        messages.append(
            {"role": "assistant", "tool_calls": reply.tool_calls, "reasoning": reply.reasoning}
        )
        messages.append({"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": result})
    last = model.chat(messages, tools=TOOLS)
    assert (last.text, "".join(thoughts)) == (ANSWER, THOUGHT)
    assert [call.name for call in heard] == ["get_weather", "get_time"]

    function = {"name": "get_weather", "arguments": WEATHER}
    messages[1]["tool_calls"] = [{"id": heard[0].id, "type": "function", "function": function}]
    assert model.chat(messages, tools=TOOLS).prompt_tokens == last.prompt_tokens


def test_choices(model):
    def names(**options):
        return [call.name for call in model.chat("<both>", tools=TOOLS, **options).tool_calls]

    assert names() == ["get_time", "get_weather"]
    assert names(parallel_tool_calls=False) == ["get_time"]
    assert names(tool_choice={"name": "get_weather"}, max_tokens=200) == ["get_weather"]
    assert names(tool_choice="none") == []
    with pytest.raises(ValueError, match="must be a dict with a 'name'"):
        names(tool_choice="get_time")
