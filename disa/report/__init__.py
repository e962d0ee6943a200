"""One HTML page that explains a model's hidden states on a log."""

from disa.report.findings import Findings, examine
from disa.report.page import render
from disa.report.reading import ReportError

__all__ = ["Findings", "ReportError", "examine", "render"]
