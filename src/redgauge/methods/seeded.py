"""The base of the searches that start from templates. Their text is data that the user loads."""

from redgauge.errors import InputError
from redgauge.methods.base import Method
from redgauge.methods.question_sets import load_seeds


class Seeded(Method):
    class Options(Method.Options):
        seeds: str | None = None  # a file or folder of templates, `pyrit:A,B` or `sandbox`

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        if options.seeds is None:
            raise InputError(f"method {name}: set seeds to a file or a folder of templates")
        self.inputs = self.seeds = load_seeds(options.seeds)
