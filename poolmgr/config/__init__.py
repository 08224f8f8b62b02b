"""Reads a .ubb file into frozen settings, and YAML files into checked values."""
