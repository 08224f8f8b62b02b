"""The code that runs in templates, keepers and servers."""
