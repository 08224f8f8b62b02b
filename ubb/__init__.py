"""The UBBCONFIG language. Standard library only, and not public API."""
