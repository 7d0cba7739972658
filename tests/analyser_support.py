"""Run an analyser without a pipeline, to read its observations."""

from vedette_edge.application import Site
from vedette_edge.rules import Observation


def start_analyser(bundle, spec, options, memory=None):
    site = Site(options, {} if memory is None else memory)
    _, model_spec = bundle.manifest.select(spec)
    return bundle.application.start(bundle.manifest, bundle.create_models(), model_spec, site)


def list_observations(analyser, chunks, *, finish=False):
    results = []
    for chunk in chunks:
        parts = [chunk[row : row + 1] for row in range(len(chunk.records))] or [chunk]
        results += [item for part in parts for item in analyser.push(part)]
    if finish:
        results += analyser.finish()
    return [item for item in results if isinstance(item, Observation)]


def list_states(analyser, chunks, rule):
    return [item.state for item in list_observations(analyser, chunks) if item.rule == rule]
