"""Launching: arguments, specialisation, caches and tuning. Only the names that `tegula` itself exports are public."""
