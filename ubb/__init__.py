"""The UBBCONFIG language. This package uses only the standard library, and is not public API."""
