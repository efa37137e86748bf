"""Everything that exists only so that `import triton` works."""
