import pytest

from live_sources import SourceRecorder
from vedette_hw.source import SourceOptions
from vedette_hw.sources import open_sources


@pytest.fixture
def open_recorder():
    """Open devices as one recorded source, which is closed after the test."""
    recorders = []

    def open_devices(*devices, **options):
        source = open_sources(list(map(str, devices)), SourceOptions(**options))
        recorders.append(SourceRecorder(source))
        return recorders[-1]

    yield open_devices
    for recorder in recorders:
        recorder.close()
