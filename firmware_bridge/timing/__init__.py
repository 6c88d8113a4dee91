"""Gives samples their true times, whatever the clocks of nodes and gateway do."""
