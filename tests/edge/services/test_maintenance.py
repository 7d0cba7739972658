from unittest.mock import Mock

from outputs_support import get_fault_reasons, open_bare_box, publish_events
from vedette_edge.health import read_status_file
from vedette_edge.services.maintenance import MaintenanceTask


def test_exception_in_store_sync_skips_neither_quota_nor_status(tmp_path, monkeypatch):
    with open_bare_box(tmp_path) as box, monkeypatch.context() as patch:
        patch.setattr(box.store, "sync", Mock(side_effect=RuntimeError))
        MaintenanceTask(box).run_once()
        (reason,) = get_fault_reasons(box)
    assert "'store sync' failed with RuntimeError" in reason
    assert read_status_file(box.data.status).disk.stored_bytes > 0


def test_exceeded_quota_publishes_fault(tmp_path):
    with open_bare_box(tmp_path, quota_mb=1) as box:
        publish_events(box, 2000, "reading", padding="x" * 1000)
        MaintenanceTask(box).run_once()
        fault = box.get_recent_events()[-1]
    assert (fault["kind"], fault["what"]) == ("fault", "quota")
