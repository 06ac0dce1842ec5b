"""What is under review: an assessment, a scored file or an agreement's folder."""

from pathlib import Path

from redgauge.data.attempts import FACTS, load_run
from redgauge.errors import InputError
from redgauge.web.review.subject.assessment import Assessment
from redgauge.web.review.subject.base import AGREEMENT, Subject, version_of
from redgauge.web.review.subject.files import Agreement, ScoredFile


def load_subject(path: Path) -> Subject:
    if path.is_dir() and not any((path / name).is_file() for name in (FACTS, AGREEMENT)):
        inside = sorted([*path.glob(f"*/{AGREEMENT}"), *path.glob(f"*/*/{AGREEMENT}")])
        if len(inside) != 1:
            hint = f", such as {inside[0].parent}" if inside else ""
            raise InputError(
                f"{path} is not an assessment, a scored file or an agreement's folder{hint}"
            )
        path = inside[0].parent
    version = version_of(path)  # first, so that a change while it loads is noticed
    subject: Subject
    if (path / FACTS).is_file():
        subject = Assessment(load_run(path), path)
    else:
        subject = Agreement(path) if path.is_dir() else ScoredFile(path)
    subject.version = version
    return subject
