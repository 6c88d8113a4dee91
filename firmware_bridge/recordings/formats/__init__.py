"""Readers of the formats that are known by their signature, each following its specification."""
