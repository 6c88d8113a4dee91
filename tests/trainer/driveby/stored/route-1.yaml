site: example
bridge:
  span_m: 15
  frequency_hz: 5.65
  mass_kg_m: 28125
  start: {latitude: 0.0, longitude: 10.0}
  end: {latitude: 0.0000959, longitude: 10.0000953}
vehicle: {sensor: axle, axle_kg: 700, body_kg: 9300, axle_hz: 8.8, body_hz: 1.04}
detect_percent: 5
