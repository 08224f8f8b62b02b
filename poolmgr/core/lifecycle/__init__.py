"""Decisions about each server: when it starts, stops, is replaced or is killed."""
