"""Signed commands, file transfers and the audit trail, over the uplink."""
