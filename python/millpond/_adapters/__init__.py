"""One module for each library. Its install() hooks that, and says what it hooked."""
