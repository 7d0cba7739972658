"""Modbus RTU and Modbus TCP devices as a live source."""
