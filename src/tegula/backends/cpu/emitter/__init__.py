"""From loop IR to LLVM text, op for op."""
