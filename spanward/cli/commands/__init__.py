"""One module per command, each with a click `command`. They import their work only when run, so `--help` is quick."""
