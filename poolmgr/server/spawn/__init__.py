"""The code that runs before the application does: the template, the keeper and the forked child."""
