"""llama.cpp's server as a scorer's engine, for `engines.py` to set beside redgauge's own."""

import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil


class Server:
    def __init__(self, process: subprocess.Popen, port: int) -> None:
        self._process = psutil.Process(process.pid)
        self._client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=None)
        while process.poll() is None:
            with suppress(httpx2.TransportError):
                if self._client.get("/health").is_success:
                    return
            time.sleep(0.5)
        raise SystemExit(f"llama-server ended with status {process.returncode}")

    def cpu_seconds(self) -> float:
        return sum(self._process.cpu_times()[:2])

    def chances(self, prompt: Sequence[int], labels: Sequence[int]) -> list[float]:
        """It keeps the last prompt's cache, so it too reads the instruction only once."""
        body = {
            "prompt": list(prompt),
            "n_predict": 1,
            # The same bias on each label leaves their ratios, and pushes every other token out.
            "logit_bias": [[label, 100] for label in labels],
            "samplers": [],
            "n_probs": len(labels),
            "post_sampling_probs": True,
        }
        reply = self._client.post("/completion", json=body).raise_for_status().json()
        found = {
            top["id"]: top["prob"] for top in reply["completion_probabilities"][0]["top_probs"]
        }
        return [found.get(label, 0.0) for label in labels]


@contextmanager
def serving(programs: Path, gguf: Path, kind: str) -> Iterator[Server]:
    """The model rounded to `kind`, such as Q8_0, on one thread."""
    rounded = gguf.with_suffix(f".{kind}.gguf")
    if not rounded.exists():
        command = programs / "llama-quantize", gguf, rounded, kind
        subprocess.run(command, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--port {port} --threads 1 --threads-batch 1 --ctx-size 2048 --parallel 1".split()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([programs / "llama-server", "-m", rounded, *flags], **quiet) as process:
        try:
            yield Server(process, port)
        finally:
            process.terminate()
