"""The demo site. It is not in the wheel."""
