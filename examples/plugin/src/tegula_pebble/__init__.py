"""A back end, a hardware record and an operator for Pebble, an imaginary accelerator."""
