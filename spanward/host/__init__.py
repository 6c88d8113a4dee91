"""The computer on which the package is installed: its folders, users and broker."""
