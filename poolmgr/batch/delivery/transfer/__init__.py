"""Copies report files to a report node, with one module for each protocol."""
