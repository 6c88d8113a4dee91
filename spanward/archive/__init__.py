"""The messages of any number of gateways, in SQLite or PostgreSQL."""
