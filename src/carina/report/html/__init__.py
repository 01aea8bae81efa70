"""A report as one self-contained web page."""

from carina.report.html.page import render_html

__all__ = ["render_html"]
