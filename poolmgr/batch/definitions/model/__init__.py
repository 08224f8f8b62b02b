"""The frozen values that a batch file defines."""
