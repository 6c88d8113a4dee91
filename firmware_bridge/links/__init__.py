"""The connections that bytes arrive on: serial ports, TCP and MQTT."""
