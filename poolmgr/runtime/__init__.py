"""What the processes of one host share: the runtime folder, the board, logs and system calls."""
