"""The commands of `chaosjax`."""
