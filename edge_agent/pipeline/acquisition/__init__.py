"""Blocks of samples to segments: resample, align, filter and cut."""
