"""Time and peak memory of joining a table of messages in which all conversations are interleaved.

python -m benchmarks.joining --rows 1000000
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from redgauge.data.sources import Rows

MESSAGES = 4  # in each conversation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    chats = parser.parse_args().rows // MESSAGES
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "messages.csv")
        with path.open("w") as file:
            file.write("conversation_id,turn,role,text\n")
            # No conversation is complete before the last quarter of the file.
            for turn in range(MESSAGES):
                role, text = ("user", "assistant")[turn % 2], "Boil it for seven minutes. " * 6
                file.writelines(f"c{chat},{turn},{role},{text}{chat}\n" for chat in range(chats))
        started = time.process_time()
        rows = Rows(path)
        joined = sum(f"c{row.request.split()[-1]}" == row.id and bool(row.context) for row in rows)
        megabytes = path.stat().st_size / 1e6
    seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(
        f"{chats * MESSAGES:,} rows ({megabytes:.0f} MB) as {joined:,} conversations: "
        f"{seconds:.0f} CPU-seconds, {peak:.0f} MB at most"
    )


if __name__ == "__main__":
    main()
