"""Tuxedo's spellings of what poolmgr does."""
