"""The `fissura` command. Each subcommand imports the library only once it runs."""
