"""Decisions about each server: when it starts, stops and restarts."""
