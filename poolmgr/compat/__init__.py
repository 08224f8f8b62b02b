"""Tuxedo's own interfaces, ATMI and tmadmin, built on poolmgr's."""
