"""The stored log: every rule about what may be written, and what a reader is told."""
