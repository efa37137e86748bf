"""What watches a running kernel for faults that the hardware would not report."""
