from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# These start first, so that no core is idle at the end while one long file runs.
LONGEST_FILES = ("test_arm.py", "test_gas_live.py", "test_install.py", "test_train.py")
# These train models, start commands, analyse long signals or wait in real time: all are `slow`.
SLOW_PATHS = (
    "converters/fleet/test_rollout.py",
    "converters/infrasound/test_examples.py",
    "converters/infrasound/test_importer.py",
    "converters/quantization/test_convert.py",
    "edge/apps/gas/test_diagnostics.py",
    "edge/apps/gas/test_field_conditions.py",
    "edge/apps/infrasound/array",
    "edge/apps/radar/test_radar_ocr.py",
    "edge/apps/thz/test_thz_analyser.py",
    "edge/deploy/test_diagnostics.py",
    "edge/kernels/test_jit_cache.py",
    "edge/updates/test_crash_consistency.py",
    "examples",
    "hw/radar/test_screen.py",
    "hw/sim/test_edge_sim.py",
    "hw/sources/test_contract.py",
    "hw/sources/test_modbus.py",
    "hw/sources/test_multiport.py",
    "hw/test_firmware.py",
    "monitoring",
    "release",
    "soak",
    "system",
    "training",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    slow_paths = {Path(__file__).parent / path for path in SLOW_PATHS}
    for item in items:
        if not slow_paths.isdisjoint((item.path, *item.path.parents)):
            item.add_marker("slow")
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


@pytest.fixture(autouse=True)
def isolated_state(tmp_path_factory, monkeypatch):
    """No test reads or changes the state of a real box on this computer."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("VEDETTE_SYSTEM_ROOT", str(tmp_path_factory.mktemp("system")))
