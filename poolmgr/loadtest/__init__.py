"""Loads, and two ways to run them: on a real domain (`bench`), or on the core alone (`simulator`)."""
