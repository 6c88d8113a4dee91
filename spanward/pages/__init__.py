"""What people see: the same sections make the live pages and the report."""
