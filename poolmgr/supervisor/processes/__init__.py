"""Starting, watching and signalling the servers' processes."""
