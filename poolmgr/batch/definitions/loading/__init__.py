"""Reading and checking a batch file."""
