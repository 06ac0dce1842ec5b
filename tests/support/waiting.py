"""Waiting for another thread or process, however busy the machine is."""

import time


def wait_until(condition, seconds=120, every=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(every)
    return found
