# The model and the snapshot beside this file are in format 1, and every later release must open them.
# The model is of `spanward simulate --duration 30d --every 4h --record 40s`.
site: simulated
rate_hz: 64
unit: m/s2
nodes:
  north: {channels: [north.x, north.y, north.z]}
  south: {channels: [south.x, south.y, south.z]}
temperature: temperature
predictor: {kind: linear}
