"""The back ends, which turn IR into something that runs."""
