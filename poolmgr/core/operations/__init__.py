"""The admin operations that take time: boot, reload, restart and shutdown."""
