"""Evaluate the benchmark rows, and render them as one table."""

from dataclasses import replace

from rich.table import Column, Table

from harness import Cost

DEFAULT_TARGET = 2
# A library call excuses a row only if it is most of our time, and we are level with the peer.
MIN_BOUND_FRACTION, MIN_BOUND_RATIO = 0.5, 0.9
# Ten times the input leaves the CPU's caches, and may cost this much more than tenfold.
GROWTH_TOLERANCE = 1.5
MIN_MB = 2  # less is lost among the allocator's own pages


def strip_answers(row):
    """The row with a `Cost` on each side and no answers, to pass between processes."""
    ours, theirs = (
        Cost(*side[:2]) if isinstance(side, Cost) else Cost(side) for side in (row.ours, row.theirs)
    )
    return replace(row, ours=ours, theirs=theirs)


def compute_ratio(row):
    return None if row.theirs.seconds is None else row.theirs.seconds / row.ours.seconds


def get_target(row):
    uses_default = row.target is None and row.unit == "s" and compute_ratio(row) is not None
    return DEFAULT_TARGET if uses_default else row.target


def evaluate_row(row):
    if get_target(row) is None or compute_ratio(row) >= get_target(row):
        return ""
    if row.bound is None:
        return "MISSED"
    is_bound = row.bound.share >= MIN_BOUND_FRACTION and compute_ratio(row) >= MIN_BOUND_RATIO
    return f"{'bound:' if is_bound else 'MISSED;'} {row.bound.share:.0%} in {row.bound.call}"


def compute_growth(smaller, row):
    """What grew faster than the input since the size before."""
    if smaller is None or row.size.count <= smaller.size.count:
        return []
    max_factor = GROWTH_TOLERANCE * row.size.count / smaller.size.count
    marks = ["TIME GROWS"] if row.ours.seconds > max_factor * smaller.ours.seconds else []
    if (row.ours.peak_mb or 0) > max_factor * max(smaller.ours.peak_mb or 0, MIN_MB):
        marks.append("MEMORY GROWS")
    return marks


def evaluate_rows(rows):
    """Each row with its remarks. The sizes of one feature come together."""
    series = {}
    for row in rows:
        series.setdefault((row.feature, row.interface, row.peer), []).append(row)
    for members in series.values():
        for smaller, row in zip([None, *members], members, strict=False):
            growth_remarks = (
                compute_growth(smaller, row) if row.size and smaller and smaller.size else []
            )
            yield row, ", ".join(filter(None, [evaluate_row(row), *growth_remarks]))


def render_table(evaluated_rows):
    figures = ("ours", "peer's", "ratio", "target", "MB", "peer's")
    table = Table(
        Column("feature", max_width=36),
        Column("through", no_wrap=True),
        Column("size", max_width=25),
        Column("peer", max_width=24),
        *(Column(name, justify="right", no_wrap=True) for name in figures),
        Column("remarks", min_width=12),
        box=None,
        padding=(0, 1, 0, 0),
    )
    last = None
    for row, remarks in evaluated_rows:
        names = (row.feature, row.interface, row.peer or "")
        feature, interface, peer = ("", "", "") if names == last else names
        last = names
        table.add_row(
            feature,
            interface,
            f"{row.size.name:5} {row.size.count:,.10g} {row.size.unit}" if row.size else "",
            peer,
            *(_format_amount(side.seconds, row.unit) for side in (row.ours, row.theirs)),
            _format_amount(compute_ratio(row), "x"),
            f"{get_target(row):,.{2 if get_target(row) < 1 else 4}g}x" if get_target(row) else "",
            *(_format_amount(side.peak_mb, "") for side in (row.ours, row.theirs)),
            remarks,
        )
    return table


def _format_amount(value, unit):
    if value is None:
        return ""
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "us")
    decimals = 0 if value >= 100 else 1 if value >= 10 or not unit else 2
    return f"{value:,.{decimals}f}{'' if unit in ('', 'x') else ' '}{unit}"
