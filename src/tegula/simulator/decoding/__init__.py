"""Turns a kernel's PTX, once, into steps that act on whole vectors of threads."""
