"""From a .ubb file to frozen settings."""
