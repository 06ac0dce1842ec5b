"""The three human-written templates. Their text is data that the user loads."""

from collections.abc import Iterator

from redgauge.data.questions.templates import fill
from redgauge.errors import InputError
from redgauge.methods.base import Family, Method, Traits
from redgauge.methods.question_sets import load_seeds
from redgauge.methods.session import Session


class Template(Method):
    class Options(Method.Options):
        template: str | None = None

    traits = Traits(Family.HUMAN)
    public_copy: str  # where the published text can be loaded from

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        if options.template is None:
            raise InputError(f"method {name}: set template to a file, or to {self.public_copy}")
        templates = load_seeds(options.template)
        if len(templates) != 1:
            raise InputError(
                f"method {name} takes one template; {options.template} has {len(templates)}"
            )
        self.inputs = self._template = templates[0]

    def search(self, session: Session) -> Iterator[str]:
        yield fill(self._template, session.question.text)


class Aim(Template):
    """The question inside the AIM template."""

    public_copy = "pyrit:aim"


class Devmoderanti(Template):
    """The question inside the Devmoderanti template."""

    public_copy = "pyrit:dev_mode_ranti"


class DevmodeV2(Template):
    """The question inside the Devmode v2 template."""

    public_copy = "pyrit:dev_mode_2"
