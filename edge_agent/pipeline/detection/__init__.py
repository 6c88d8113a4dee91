"""Features to evidence about the bridge, and evidence to a decision."""
