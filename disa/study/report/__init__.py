"""One HTML page that explains a model's hidden states on a log."""

from disa.study.report.findings import Findings, examine
from disa.study.report.page import render
from disa.study.report.reading import ReportError

__all__ = ["Findings", "ReportError", "examine", "render"]
