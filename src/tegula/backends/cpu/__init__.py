"""The CPU back end: tile IR to loops over machine vectors, and those to LLVM."""
