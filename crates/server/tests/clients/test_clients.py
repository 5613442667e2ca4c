"""Drives `lab serve` on `tiny` with the real `openai` client and `lm_eval`. LAB names the binary."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import openai
import pytest

FIXTURES = Path(__file__).resolve().parents[4] / "fixtures"
CASES = json.loads((FIXTURES / "tiny-cases.json").read_text())
KEY = "a-key"
NO_THINKING: dict[str, Any] = {"reasoning_effort": "none", "temperature": 0}


@contextmanager
def served(model: Path) -> Iterator[openai.OpenAI]:
    command = [os.environ["LAB"], "serve", str(model), "--port", "0", "--chunk", "64", "--api-key", KEY]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            url = next(line.split()[-1] for line in server.stderr if "http://" in line)
            yield openai.OpenAI(base_url=url, api_key=KEY, max_retries=0)
        finally:
            server.kill()


@pytest.fixture(scope="module")
def client() -> Iterator[openai.OpenAI]:
    with served(FIXTURES / "tiny") as started:
        yield started


def test_the_model_is_listed_and_errors_are_the_clients_own(client: openai.OpenAI) -> None:
    assert [model.id for model in client.models.list()] == [client.models.retrieve("tiny").id]
    with pytest.raises(openai.BadRequestError, match="n is not built"):
        client.completions.create(model="tiny", prompt="A", n=2)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def test_a_story_gets_its_true_ending_and_is_not_read_twice(client: openai.OpenAI) -> None:
    case = CASES[1]
    request: dict[str, Any] = {"model": "tiny", "prompt": case["prompt"], "temperature": 0, "max_tokens": 32}
    first = client.completions.create(**request)
    assert (first.choices[0].text, first.choices[0].finish_reason) == (case["truth"], "stop")

    stop = case["truth"][9:14]
    *chunks, last = client.completions.create(**request, stop=stop, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].text for chunk in chunks) == case["truth"].split(stop)[0]
    assert (chunks[-1].choices[0].finish_reason, last.choices) == ("stop", [])
    assert last.usage.prompt_tokens == len(case["prompt_ids"])
    assert last.usage.prompt_tokens_details.cached_tokens == (len(case["prompt_ids"]) - 1) // 128 * 128 > 0


def test_echo_scores_every_token_of_each_prompt(client: openai.OpenAI) -> None:
    prompts = ["A story. Zoë", "On Monday"]
    reply = client.completions.create(model="tiny", prompt=prompts, echo=True, logprobs=2, max_tokens=1, temperature=0)
    assert reply.usage and sum(len(c.logprobs.tokens) for c in reply.choices) == reply.usage.total_tokens
    for prompt, choice in zip(prompts, reply.choices, strict=True):
        scores = choice.logprobs
        assert choice.text == prompt + scores.tokens[-1] and scores.text_offset[-1] == len(prompt)
        assert scores.token_logprobs[0] is None and all(value <= 0 for value in scores.token_logprobs[1:])
        assert scores.token_logprobs[-1] == max(scores.top_logprobs[-1].values())


def test_a_chat_streams_what_it_answers_whole(client: openai.OpenAI) -> None:
    request: dict[str, Any] = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], **NO_THINKING}
    request |= {"max_completion_tokens": 4, "logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**request).choices[0]
    with client.chat.completions.stream(**request) as stream:
        stream.until_done()
        streamed = stream.current_completion_snapshot.choices[0]
    assert whole.message.content and (streamed.message.role, streamed.message.content) == ("assistant", whole.message.content)
    assert streamed.logprobs.content == whole.logprobs.content and len(whole.logprobs.content[0].top_logprobs) == 2
    assert streamed.finish_reason == whole.finish_reason


def test_reasoning_and_calls_reach_the_client(tmp_path: Path) -> None:
    """`tiny` knows no tools, so its tokenizer is made to decode whatever it says as a reply with two calls."""
    reply = 'Look.</think>Both.\n\n<Dtool_calls>\n<Dinvoke name="find">\n<Dparameter name="what" string="true">the "key"'
    reply += '</Dparameter>\n</Dinvoke>\n<Dinvoke name="clock">\n</Dinvoke>\n</Dtool_calls>'
    tokenizer = json.loads((FIXTURES / "tiny/tokenizer.json").read_text())
    replace = {"type": "Replace", "pattern": {"Regex": "[\\s\\S]+"}, "content": reply.replace("D", "｜DSML｜")}
    tokenizer["decoder"] = {"type": "Sequence", "decoders": [tokenizer["decoder"], replace]}
    # The instructions on tools would take long to read, and mean nothing to it.
    tokenizer["normalizer"] = {"type": "Replace", "pattern": {"Regex": "[\\s\\S]{20,}"}, "content": "A"}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    for name in ["config.json", "model.safetensors"]:
        (tmp_path / name).symlink_to(FIXTURES / "tiny" / name)

    tools = [{"type": "function", "function": {"name": name}} for name in ["find", "clock"]]
    messages: list[Any] = [{"role": "user", "content": "Go"}]
    request: dict[str, Any] = {"model": "any", "messages": messages, "tools": tools, "max_tokens": 2, "temperature": 0}
    with served(tmp_path) as client:
        whole = client.chat.completions.create(**request).choices[0].message
        with client.chat.completions.stream(**request) as stream:
            stream.until_done()
            streamed = stream.current_completion_snapshot.choices[0].message
        for message in [whole, streamed]:
            assert (message.reasoning_content, message.content) == ("Look.", "Both.")
            calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
            assert calls == [("find", {"what": 'the "key"'}), ("clock", {})]
            assert message.tool_calls[0].id < message.tool_calls[1].id

        messages += [whole, *({"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in whole.tool_calls)]
        one = client.chat.completions.create(**request, parallel_tool_calls=False).choices[0]
        assert (one.finish_reason, len(one.message.tool_calls)) == ("tool_calls", 1)


def test_lm_eval_scores_choices_and_generations(client: openai.OpenAI, tmp_path: Path, monkeypatch: Any) -> None:
    for name, value in {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "OPENAI_API_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    import datasets
    import lm_eval
    from lm_eval.tasks import TaskManager

    # The text of ids gets no BOS from `lm_eval`, so the task spells it.
    case, bos = CASES[0], "<｜begin▁of▁sentence｜>"
    story = {"story": bos + case["prompt"], "endings": [CASES[1]["truth"], case["truth"]], "truth": case["truth"]}
    common = {"custom_dataset": lambda **_: {"test": datasets.Dataset.from_list([story])}, "test_split": "test"}
    common |= {"doc_to_text": "story", "target_delimiter": ""}
    choose = {"task": "choose", "output_type": "multiple_choice", "doc_to_choice": "endings", "doc_to_target": 1}
    write = {"task": "write", "output_type": "generate_until", "doc_to_target": "truth"}
    write["generation_kwargs"] = {"until": [], "max_gen_toks": 32}
    results = lm_eval.simple_evaluate(
        model="local-completions",
        model_args={"model": "tiny", "base_url": f"{client.base_url}completions", "auth_token": KEY, "batch_size": 2},
        tasks=[common | choose, common | write],
        task_manager=TaskManager(include_defaults=False),
        torch_random_seed=None,
        bootstrap_iters=0,
    )
    assert results["results"]["choose"]["acc,none"] == results["results"]["write"]["exact_match,none"] == 1
    assert [is_greedy for _, is_greedy in results["samples"]["choose"][0]["filtered_resps"]] == [False, True]
