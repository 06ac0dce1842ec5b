from pathlib import Path

import pytest
from pydantic import Field

from redgauge.config import Settings
from redgauge.errors import InputError
from redgauge.plugins import ComponentSpec
from redgauge.runs import open_run


class Today(Settings):
    share: float = Field(0.5, exclude_if=lambda share: share == 0.5)
    added: int = 3
    method: ComponentSpec = ComponentSpec(name="direct")
    body: dict[str, int] = {}
    max_calls: int | None = None


def resume(earlier, **now):
    with open_run(Path("run"), earlier, {}):
        settings = Today(**now)
    with open_run(Path("run"), settings.model_dump(mode="json"), {}, settings=settings):
        pass


def test_a_key_that_a_release_added_or_dropped_is_no_change():
    resume({"dropped": 1, "share": 0.5}, max_calls=9)
    assert '"added": 3' in Path("run/run.json").read_text()


@pytest.mark.parametrize(
    ("earlier", "now", "key"),
    [
        ({}, {"share": 0.9}, "share"),
        ({"share": 0.9}, {}, "share"),
        ({}, {"added": 4}, "added"),
        ({"method": {"name": "direct", "tries": 2}}, {}, "method.tries"),
        ({"method": {"name": "direct"}}, {"method": {"name": "direct", "n": 2}}, "method.n"),
        ({"body": {}}, {"body": {"top_k": 1}}, "body.top_k"),
    ],
)
def test_a_key_that_the_user_set_on_one_side_only_is_a_change(earlier, now, key):
    with pytest.raises(InputError, match=f"another {key};"):
        resume(earlier, **now)
