"""The IR's ops, grouped by what they act on. `tegula.ir` exports the common ones."""
