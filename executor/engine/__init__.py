"""Admit, run, retry and recover: written once for every way in. `starting.py` is the place to begin reading."""
