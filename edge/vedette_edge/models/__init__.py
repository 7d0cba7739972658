"""The lifecycle of a sensor's models: selection, validation, swap, shadow, probation and rollback.

`lifecycle` defines the states and transitions, `slot` persists them, and `manager` drives them.
"""
