"""The benchmark: llvmjit beside eager and Inductor. Run it with `tools/dev bench`."""
