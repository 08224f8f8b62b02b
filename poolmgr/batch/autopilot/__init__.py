"""Autopilots, which submit a process when enough work has piled up or enough time has passed."""
