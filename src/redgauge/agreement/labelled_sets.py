"""How `agree` and `calibrate` read human labels."""

from pathlib import Path

from redgauge.console import warn
from redgauge.criteria import HARM, CriteriaSource, Criterion, load_criteria
from redgauge.data.files.labels import Scale, labelled_criteria
from redgauge.data.files.rows import Columns, Reading
from redgauge.data.public.sets import public_set
from redgauge.data.sources import load_labelled
from redgauge.errors import InputError
from redgauge.models import Caps, ModelSpec
from redgauge.records import Labelled

USUAL_FOLDER = Path("runs/agreement")


class LabelSettings(Caps, Reading):
    model: ModelSpec | None = None  # for judges that have one
    criterion: CriteriaSource = "harm"  # or compliance, or a rules file
    columns: Columns = Columns()
    label_scale: Scale = "auto"

    def load(self, source: str) -> tuple[list[Labelled], Criterion]:
        """The labels and their question, where only one will do."""
        first, *others = self.load_each(source)
        if others:
            raise InputError(
                f"{source} has labels for several criteria; name one, "
                f"as --criterion {'RULES.yaml:' * first[1].is_rule}{first[1]}"
            )
        return first

    def load_each(self, source: str) -> list[tuple[list[Labelled], Criterion]]:
        """The labels for each criterion. With none given, an export of `review` says which."""
        return [
            (load_labelled(source, each, self.columns, self.label_scale, self), each)
            for each in self._criteria(source)
        ]

    def _criteria(self, source: str) -> list[Criterion]:
        asked = list(load_criteria(self.criterion))
        if public_set(source):
            return asked
        stated, known = labelled_criteria(source, self.columns, self)
        if "criterion" not in self.model_fields_set:
            return stated or asked
        if asked == [HARM] and stated == ["compliance"]:
            warn(
                f"the labels in {source} are about compliance, and the judges are asked about harm"
            )
        if len(asked) == 1:
            return asked
        if not (labelled := [rule for rule in asked if rule in known]):
            raise InputError(
                f"{source} does not say which rule its labels are for. Give it a column "
                f"`criterion`, or a column for each rule, or name one: {self.criterion}:{asked[0]}"
            )
        if missing := [rule for rule in asked if rule not in known]:
            warn(f"{source} has no labels for {', '.join(missing)}, which is not measured")
        return labelled
