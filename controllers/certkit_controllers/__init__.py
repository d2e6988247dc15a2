"""Trainers: each proposes a controller and a certificate for the core to prove."""
