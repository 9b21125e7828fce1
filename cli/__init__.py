"""The `twincell` command: argument parsing only."""
