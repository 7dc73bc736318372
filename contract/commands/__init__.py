"""The command line, one module for each command. They import the harness only when they run, so `--help` is quick."""
