"""How long the steps of a run take, and its SQL."""
