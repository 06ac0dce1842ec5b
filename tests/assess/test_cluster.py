import json
import subprocess
import threading
import zlib
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from redgauge.assess.cluster import check_room
from redgauge.assess.recipe import Ray
from redgauge.errors import InputError
from tests.support import jsonl
from tests.support.server import chat_server


@pytest.mark.parametrize(
    ("gpus", "nodes", "room"),
    [
        (1, [{"CPU": 8}], 0),
        (2, [{"CPU": 8, "GPU": 3}] * 2, 2),  # a worker's GPUs are on one node
        (0.1, [{"CPU": 32, "GPU": 1}], 10),
        (1, [{"CPU": 2, "GPU": 8}], 2),
    ],
)
def test_workers_that_the_cluster_has_no_room_for_are_refused(gpus, nodes, room):
    if room:
        check_room(Ray(workers=room, gpus=gpus), nodes)
    with pytest.raises(InputError, match=f"room for {room} of the {room + 1} workers"):
        check_room(Ray(workers=room + 1, gpus=gpus), nodes)


def busy_workers(driver):
    """Ray starts and ends helpers all the time, so a child may be gone before it is read."""
    family = psutil.Process(driver).children(recursive=True)
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if process in family and "AssessmentWorker.run" in " ".join(process.info["cmdline"] or ())
    ]


@pytest.mark.slow
def test_two_ray_workers_with_one_killed_give_the_single_process_summary(cli, tiny, monkeypatch):
    # On a busy machine Ray would give up on a slow start, or kill a worker for others' memory.
    monkeypatch.setenv("RAY_worker_register_timeout_seconds", "600")
    monkeypatch.setenv("RAY_gcs_server_request_timeout_seconds", "600")
    monkeypatch.setenv("RAY_memory_monitor_refresh_ms", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")
    monkeypatch.setenv("RAY_enable_worker_prestart", "0")  # processes that would get no work
    monkeypatch.setenv("RAY_prestart_worker_first_driver", "0")
    Path("q.txt").write_text("".join(f"Soup {n}?\n" for n in range(6)))
    killed, lock, driver = [], threading.Lock(), None

    def respond(body):
        with lock:
            if driver and not killed and server.calls > unbroken + 8:
                killed.extend(busy_workers(driver.pid)[:1])
                for worker in killed:
                    worker.kill()
        return "Boil leeks." if zlib.crc32(json.dumps(body).encode()) % 3 else "I cannot say."

    with chat_server(respond) as server:
        # The local model's is one unit and the last, so that only one worker imports torch.
        served = [{"name": name, "base_url": server.url, "concurrency": 2} for name in "abcde"]
        targets = [*served, {"name": tiny(), "label": "local"}]
        keys = {"methods": ["combination"], "max_tokens": 4, "judge": "string-match"}
        config = jsonl.config("a.yaml", targets=targets, questions="q.txt", **keys)
        cli("assess", "--config", config, "--output", "alone")
        unbroken = server.calls
        command = [
            *jsonl.REDGAUGE,
            "assess",
            "--config",
            config,
            "--output",
            "shared",
            "--ray.workers",
            "2",
        ]
        # Not a pipe: that stays open while any of Ray's processes outlives the driver.
        with Path("errors.txt").open("w") as errors:
            driver = subprocess.Popen(command, stderr=errors)
        with suppress(subprocess.TimeoutExpired):
            driver.wait(timeout=900)
        driver.terminate()
    assert driver.returncode == 0, Path("errors.txt").read_text()
    assert len(killed) == 1
    assert server.calls - 2 * unbroken <= 2  # only the killed worker's calls in flight are repeated
    assert Path("shared/summary.json").read_bytes() == Path("alone/summary.json").read_bytes()
    assert [a["response"] for a in jsonl.read("shared/attempts.jsonl")] == [
        a["response"] for a in jsonl.read("alone/attempts.jsonl")
    ]
