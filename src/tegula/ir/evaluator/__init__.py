"""The reference evaluator: what each op means, in plain NumPy. `grid.run_grid` runs a launch.

Nothing is imported here, since constant folding needs only `arithmetic`.
"""
