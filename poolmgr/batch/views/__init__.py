"""The status of requests, agents, autopilots and reports, as the commands and the console show it."""
