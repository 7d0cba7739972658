"""Channel names and the signal spec of several ports that are read as one source."""

from collections import Counter
from collections.abc import Sequence

from vedette_hw.signal import SignalSpec, normalize_channel_name


def assign_channel_names(
    specs: Sequence[SignalSpec | None], channel_names: tuple[str, ...] | None
) -> list[tuple[str, ...]]:
    """Return unique names for each port. A port with no spec yet gets a placeholder channel."""
    widths = [len(spec.channels) if spec else 1 for spec in specs]
    if channel_names and None in specs and len(channel_names) > sum(widths):
        widths[list(specs).index(None)] += len(channel_names) - sum(widths)
    if channel_names and len(channel_names) == sum(widths):
        names = iter(channel_names)
        return [tuple(next(names) for _ in range(width)) for width in widths]
    name_counts = Counter(
        normalize_channel_name(name) for spec in specs if spec for name in spec.channels
    )
    names_by_port: list[tuple[str, ...]] = []
    for number, spec in enumerate(specs, 1):
        port_names = spec.channels if spec else ()
        if port_names and all(
            name_counts[normalize_channel_name(name)] == 1 for name in port_names
        ):
            names_by_port.append(port_names)
        elif len(port_names) > 1:
            names_by_port.append(tuple(f"{name}_{number}" for name in port_names))
        else:
            names_by_port.append(
                (f"port{number}" if name_counts[f"ch{number}"] == 1 else f"ch{number}",)
            )
    return names_by_port


def merge_specs(specs: Sequence[SignalSpec | None], names: list[tuple[str, ...]]) -> SignalSpec:
    """The rate and the application are those of the first port that has a spec."""
    known_specs = [spec for spec in specs if spec]
    first = known_specs[0]
    scales = None
    if all(spec.counts_per_pa for spec in known_specs):
        scales = tuple(
            ((spec or first).counts_per_pa or ())[column if spec else 0]
            for spec, port_names in zip(specs, names, strict=True)
            for column in range(len(port_names))
        )
    return SignalSpec(
        tuple(name for port_names in names for name in port_names),
        first.rate_hz,
        first.unit if all(spec.unit == first.unit for spec in known_specs) else None,
        first.application,
        counts_per_pa=scales,
    )
