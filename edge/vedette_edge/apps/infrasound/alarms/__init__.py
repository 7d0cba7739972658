"""The user's alarm rules: limits on the measured pressure, and conditions on detections."""
