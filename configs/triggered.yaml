# Nodes that sleep between trains and send one capture for each.
site: branch-line-12
rate_hz: 64
unit: m/s2

nodes:
  midspan: {channels: [midspan.x, midspan.y, midspan.z]}
  quarter: {channels: [quarter.x, quarter.y, quarter.z]}

segments: {mode: capture}

sources:
  - {type: mqtt, url: "mqtt://127.0.0.1:1883", topic: "nodes/#", protocol: json}

# Silence looks the same as a dead node. By default a day is allowed; this line has a train every 8 hours.
timing: {stale_s: 28800}

uplink: {url: "mqtts://broker.example.org"}
model: model
