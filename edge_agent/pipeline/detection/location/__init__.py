"""Where along the bridge a change is, by a beam that is fitted to the baseline."""
