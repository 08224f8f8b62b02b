"""The classes that programs use: Scheduler, Request, Run and Daemon."""
