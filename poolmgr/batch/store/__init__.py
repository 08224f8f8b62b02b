"""The scheduler's tables, and the changes that are made to them. All of its state is stored here."""
