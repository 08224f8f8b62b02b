"""The commands of `tmadmin`."""
