"""Render sections as one self-contained HTML file, with no scripts."""

import base64
import io
import logging
import math
import warnings
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from numbers import Integral
from pathlib import Path

from vedette_edge.manifest import Manifest
from vedette_hw.util.files import write_durably
from vedette_training.report.parts import Cell, Figure, Section, Table

CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
PLOT_STYLE = {
    "text.parse_math": False,  # a label may contain dollar signs
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "vedette",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 150,
}

log = logging.getLogger(__name__)


def write_report(path: Path, manifest: Manifest, sections: Sequence[Section]) -> None:
    title = escape(f"{manifest.title}: {manifest.application} training report")
    style = files(__package__).joinpath("style.css").read_text("utf-8")
    sections = [
        *sections,
        _build_quantization_section(manifest),
        _build_provenance_section(manifest),
    ]
    body = "\n".join(map(_render_section, sections))
    page = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">\n'
        f"<title>{title}</title>\n<style>{style}</style>\n<h1>{title}</h1>\n{body}\n</html>\n"
    )
    write_durably(path, page.encode(errors="replace"))
    log.info("Wrote the report to %s.", path)


def _build_quantization_section(manifest: Manifest) -> Section:
    float_scores, int8_scores = (manifest.scores.get(kind, {}) for kind in ("float", "int8"))
    rows = [
        (f"{name}: {title}", value, int8_scores[key][name], int8_scores[key][name] - value)
        for key, title in (("accuracy_percent", "accuracy, %"), ("error", "mean absolute error"))
        for name, value in float_scores.get(key, {}).items()
    ]
    table = Table("On the held-back part", ("", "Float", "int8", "Change"), rows)
    return Section("Float against int8", [table] if rows else [])


def _build_provenance_section(manifest: Manifest) -> Section:
    return Section("Trained on", manifest.trained_on)


def _render_section(section: Section) -> str:
    parts = "\n".join(map(_render_part, section.parts))
    return f"<section>\n<h2>{escape(section.title)}</h2>\n{parts}\n</section>" if parts else ""


def _render_part(part: str | Table | Figure) -> str:
    if isinstance(part, str):
        return f"<p>{escape(part)}</p>"
    content = _render_table(part) if isinstance(part, Table) else _render_figure(part)
    return f"<figure><figcaption>{escape(part.caption)}</figcaption>{content}</figure>"


def _render_table(table: Table) -> str:
    lines = ["".join(f'<th scope="col">{escape(name)}</th>' for name in table.header)]
    for name, *cells in table.rows:
        line = f'<th scope="row">{_render_cell(name)}</th>'
        total = sum(float(cell or 0) for cell in cells) if table.shaded else 0
        for cell in cells:
            shade = ""
            if total and isinstance(cell, int):
                shade = f' style="--fraction:{cell / total:.2f}"'
            line += f"<td{shade}>{_render_cell(cell)}</td>"
        lines.append(line)
    return "<table>" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def _render_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return escape(cell)
    if cell is None or math.isnan(cell):
        return "&ndash;"
    return f"{cell:,.0f}" if isinstance(cell, Integral) or abs(cell) >= 1000 else f"{cell:.4g}"


def _render_figure(figure: Figure) -> str:
    import matplotlib
    import matplotlib.figure

    svg = io.BytesIO()
    with matplotlib.rc_context(PLOT_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = matplotlib.figure.Figure(figure.size_inches, layout="constrained")
        figure.draw(canvas.add_subplot())
        canvas.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{escape(figure.caption)}" src="{source}">'
