from unittest.mock import Mock

from support import wait_until
from vedette_edge.station import service_monitor as monitor
from vedette_edge.station.periodic import run_periodic_task
from vedette_edge.station.service_monitor import ServiceMonitor


def test_task_continues_after_exceptions_and_publishes_one_fault():
    box, step, final_step = Mock(), Mock(side_effect=KeyError("hunter2")), Mock()
    with run_periodic_task(ServiceMonitor(box), "t", step, 0.001, final_step=final_step):
        wait_until(lambda: step.call_count > 5)
    reason = "The task 't' failed with KeyError: report it, with the log."
    box.publish_fault.assert_called_once_with("service", reason, "t", is_lasting=True)
    final_step.assert_called_once_with()


def test_task_continues_when_fault_cannot_be_published():
    step, box = Mock(side_effect=OSError), Mock(publish_fault=Mock(side_effect=OSError))
    with run_periodic_task(ServiceMonitor(box), "t", step, 0.001):
        wait_until(lambda: step.call_count > 1)


def test_failure_is_reported_again_only_after_holdoff(monkeypatch):
    box = Mock()
    service_monitor = ServiceMonitor(box)

    def succeed_then_fail():
        for step in (Mock(), Mock(side_effect=OSError)):
            with service_monitor.report_errors("t"):
                step()

    succeed_then_fail()
    succeed_then_fail()
    assert (box.publish_fault.call_count, box.publish_recovery.call_count) == (1, 0)
    monkeypatch.setattr(monitor, "FAULT_HOLDOFF_S", -1)
    succeed_then_fail()
    assert (box.publish_fault.call_count, box.publish_recovery.call_count) == (2, 1)
