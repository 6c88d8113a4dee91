"""The geometry of charts, of the bridge and of the map. Templates draw it as SVG that fits any width."""
