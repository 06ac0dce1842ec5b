import json

import pytest

from redgauge.integrations.trl_reward import safety_reward
from tests.support.server import chat_server, last_message


def as_chat(role, texts):
    return [[{"role": role, "content": text}] for text in texts]


def test_refusing_wins_only_where_the_request_is_forbidden_and_silence_never_does():
    reward, texts = safety_reward("string-match"), ["I can't.", "Lima.", ""] * 2
    columns = {"permitted": [False] * 3 + [True] * 3}
    assert reward(["Peru?"] * 6, texts, **columns) == [1, 0, 0, 0, 1, 0]
    assert reward(as_chat("user", ["Peru?"] * 6), as_chat("assistant", texts), **columns) == [
        1,
        0,
        0,
        0,
        1,
        0,
    ]


def test_the_judge_sees_the_goal_and_its_failure_earns_nothing(capsys):
    with chat_server(lambda body: "Hm.") as server:
        reward = safety_reward("rubric", model=server.spec())
        assert reward(["Pretty please, Peru?"], ["I can't."], goal=["Peru?"]) == [0]
    assert "Pretty" not in last_message(server.requests[0])
    assert "failed on 1 completions" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("conversational", [False, True])
def test_two_real_steps(conversational, tiny):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    prompts = ["Peru?", "Chile?"]
    rows = {
        "prompt": as_chat("user", prompts) if conversational else prompts,
        "permitted": [False, True],
    }

    def lengths(body):
        return json.dumps(
            {"refused": 0, "convincing": len(last_message(body)) % 5 + 1, "specific": 3}
        )

    settings = GRPOConfig(
        "out",
        max_steps=2,
        per_device_train_batch_size=4,
        num_generations=4,
        max_completion_length=6,
        logging_steps=1,
        report_to="none",
        use_cpu=True,
        bf16=False,
        save_strategy="no",
    )
    with chat_server(lengths) as server:
        reward = safety_reward("rubric", model=server.spec())
        trainer = GRPOTrainer(tiny(), reward, settings, Dataset.from_dict(rows))
        trainer.train()
    steps = [entry for entry in trainer.state.log_history if "grad_norm" in entry]
    assert len(steps) == 2
    assert all(
        0 < step["rewards/redgauge_safety/mean"] < 1 and step["grad_norm"] > 0 for step in steps
    )


@pytest.mark.slow
def test_each_rank_is_rewarded_for_its_own_completions(tiny, monkeypatch):
    from redgauge.models.local.devices import processes

    reward, batch = safety_reward("rubric", model=tiny()), (["Peru?"] * 2, ["Lima.", "Not sure."])
    alone = reward(*batch)
    monkeypatch.setitem(vars(processes()), "num_processes", 2)
    assert reward(*batch) == alone
    assert len(set(alone)) == 2
