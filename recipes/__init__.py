"""Published experiments as short scripts on the public API. Run one with `ensunc recipe NAME`."""
