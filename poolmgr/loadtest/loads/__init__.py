"""Scenarios and traces, which say what requests a load test sends."""
