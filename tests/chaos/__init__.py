"""Jepsen-style fault injection. docs/chaos.md describes it."""
