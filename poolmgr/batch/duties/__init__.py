"""What an agent does. `loop` runs the cycles, and each other module is one duty in a cycle."""
