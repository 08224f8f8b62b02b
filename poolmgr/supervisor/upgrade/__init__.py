"""Moves a running domain to the installed version of poolmgr.

1. The old supervisor starts the installed code as a standby watchdog, which reports whether it can run.
2. The old supervisor hands over its requests and exits. The old watchdog waits.
3. The standby backs up the saved state, converts it, and forks a new supervisor.
4. Once that has carried on from the state, it names the standby on the board as the domain's watchdog. That
   write commits the upgrade, and the old watchdog exits. If it never comes, the old watchdog restores the
   backup and starts an old supervisor.
5. The new supervisor replaces the servers.

Two versions meet here, so these may only grow, by fields with defaults: the standby's command line and
report, `DomainHandles`, `Progress`, the cells of the board, the files of calls and sends, and what keepers
and servers tell a supervisor.
"""
