"""Alarm records, their explanations, and shocks."""
