# A railway bridge with two MicroStrain nodes on a USB base station. Every key is in docs/reference.md.
# Relative paths start from this file. Check a change with `spanward run --check` before you restart.
site: old-bridge
rate_hz: 64
unit: m/s2

nodes:
  # MicroStrain packets state no unit, so each node names the one set in SensorConnect.
  north: {channels: [north.x, north.y, north.z], address: 1234, unit: g}
  south: {channels: [south.x, south.y, south.z], address: 1235, unit: g}

sources:
  # Take the name from `ls /dev/serial/by-id`. Unlike /dev/ttyUSB0, it is the same when the adapter is plugged in again.
  - {type: serial, port: /dev/serial/by-id/usb-base-station, baud: 921600, protocol: microstrain}

# An alarm at once when any sample swings this far, with or without a model.
alarms: {peak_m_s2: 5.0}

# Until there is an uplink, messages wait in the outbox.
# uplink:
#   url: mqtts://broker.example.org
#   ca_file: ca.pem
#   cert_file: gateway.pem
#   key_file: gateway.key

# With no model the agent records a baseline and reports `learning`. It trains its own, or `spanward model install` adds one.
