"""What an agent does. `loop` decides when to make a cycle, and `rounds` goes through the duties."""
