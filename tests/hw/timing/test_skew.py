from vedette_hw.timing.skew import SkewEstimator


def test_error_rises_immediately_and_falls_after_hold_time():
    estimator, errors_s = SkewEstimator(), []
    for now_s in range(0, 90, 4):
        for delay_s in (0.3, 0.0):
            estimator.record_arrival(0, now_s, now_s + delay_s)
            estimator.record_arrival(1, now_s, now_s + delay_s + (0.05 if now_s == 8 else 0.001))
        assert estimator.end_window(now_s + 4, 0)
        errors_s.append(estimator.error_s)
    assert errors_s[:4] + errors_s[-1:] == [0.002, 0.002, 0.128, 0.128, 0.002]
