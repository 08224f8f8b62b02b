"""Runs in the application's own database: temporary tables, claims on rows, and steps that are done once."""
