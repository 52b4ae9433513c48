"""The papers that can be replicated."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from bluesane._util.formats import report_read_errors
from bluesane.errors import BluesaneError
from bluesane.plots.style import FIGURE_FORMATS
from bluesane.replications import gomez2008, rezaee
from bluesane.replications.replication import Replication, Request
from bluesane.replications.report import ReportBuilder
from bluesane.replications.thesis import questions, report as thesis
from bluesane.storage.study_store import Manifest


class Paper(NamedTuple):
    replicate: Callable[[Replication], ReportBuilder]  # completes each stage, and returns the report's content
    default_runs: int


PAPERS: Mapping[str, Paper] = {
    "thesis": Paper(thesis.replicate, 200),
    "thesis-questions": Paper(questions.replicate, 50),
    "rezaee": Paper(rezaee.replicate, 50),
    "gomez2008": Paper(gomez2008.replicate, 50),
}


def read_request(manifest: Manifest) -> Request | None:
    """Return the request of the replication that `manifest` describes, or None if it is of another study."""
    with report_read_errors(manifest.path):
        request = Request(**manifest.options["replication"]) if "replication" in manifest.options else None
        if request and (request.paper not in PAPERS or request.picture_format not in (*FIGURE_FORMATS, None)):
            raise BluesaneError(f"unknown paper or format, got {request.paper!r} and {request.picture_format!r}")
    return request
