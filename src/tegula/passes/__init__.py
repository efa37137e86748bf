"""Analyses and rewrites of the IR that know no target. Internal."""
