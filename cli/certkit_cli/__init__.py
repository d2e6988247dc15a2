"""The `certkit` command."""
