"""`vramkeep observe` puts this folder on PYTHONPATH, so it holds only what every Python may see."""
