"""The service that collects the messages of a fleet."""
