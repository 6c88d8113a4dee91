"""Modal analysis of recordings, and their comparison before and after, with no site file or model."""
