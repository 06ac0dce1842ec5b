"""`redgauge serve` and `redgauge review` as real processes on loopback."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace


@contextmanager
def running(*arguments, port=0, **environment):
    """Yields the `process` and its `url`."""
    command = [sys.executable, "-m", "redgauge", *map(str, arguments), "--port", str(port)]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            said = ""
            while not (url := re.search(r" at (http://[\d.]+:\d+(/\?token=\w+)?)", said)):
                said += (line := process.stderr.readline())
                assert line, said
            yield SimpleNamespace(process=process, url=url[1])
        finally:
            process.kill()
