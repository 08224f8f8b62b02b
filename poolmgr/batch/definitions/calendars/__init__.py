"""Schedules, calendars and times of day."""
