"""The batch file: `loading` reads it into the frozen values of `model` and `calendars`."""
