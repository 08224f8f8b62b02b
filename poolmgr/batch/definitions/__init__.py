"""What batch.yaml says, as frozen values."""
