"""Joins a link, a protocol and timing into blocks of samples in SI."""
