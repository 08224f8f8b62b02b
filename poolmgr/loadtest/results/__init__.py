"""The statistics and the report of a load test."""
