"""What `poolmgr.atmi` is made of."""
