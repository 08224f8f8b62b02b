"""The distributor's work: delivering reports and notices."""
