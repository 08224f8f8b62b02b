"""What runs in templates, keepers and servers."""
