"""The reference evaluator: what each op means, in plain NumPy. `launch.run_kernel` runs a whole grid."""
