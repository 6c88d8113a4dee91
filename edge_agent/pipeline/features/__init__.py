"""What is measured on one segment."""
