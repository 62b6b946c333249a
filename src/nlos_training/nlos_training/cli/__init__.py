"""The `nlos` command. Subcommands import their work when called, so that `--help` answers at once."""
