"""The admin commands, and the socket that they arrive on."""
