"""The state of the simulated GPU: threads, memories, barriers and work in flight."""
