"""The classes that programs use: Scheduler, Request and Run."""
