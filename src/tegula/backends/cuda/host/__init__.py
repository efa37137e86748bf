"""The host's side of CUDA: assembling, loading and launching PTX on a GPU or in the simulator."""
