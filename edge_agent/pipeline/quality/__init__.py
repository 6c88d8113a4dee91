"""Sensor faults that a segment's samples show."""
