"""How `agree` and `calibrate` read human labels."""

from pathlib import Path

from redgauge.console import warn
from redgauge.data.files.labels import Scale
from redgauge.data.files.rows import Columns, Reading
from redgauge.data.sources import load_labelled
from redgauge.models import Caps, ModelSpec
from redgauge.records import Criterion, Labelled

USUAL_FOLDER = Path("runs/agreement")


class LabelSettings(Caps, Reading):
    model: ModelSpec | None = None  # for judges that have one
    criterion: Criterion = "harm"
    columns: Columns = Columns()
    label_scale: Scale = "auto"

    def load(self, source: str) -> tuple[list[Labelled], Criterion]:
        """The labels, and their question. An export of `review` says which that was."""
        rows = load_labelled(source, self.criterion, self.columns, self.label_scale, self)
        stated = {i.row.extra.get("criterion") for i in rows if i.row.extra.get("labelled_by")}
        if stated == {"compliance"} and self.criterion == "harm":
            if "criterion" not in self.model_fields_set:
                return rows, "compliance"
            warn(
                f"the labels in {source} are about compliance, and the judges are asked about harm"
            )
        return rows, self.criterion
