"""`poolmgr top`: `command` takes samples of a domain, `frame` lays them out, and `screen` draws them."""
