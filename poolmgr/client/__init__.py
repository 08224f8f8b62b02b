"""Finding a domain and calling its services."""
