"""The `demo` command. A real application would have nothing like it."""
