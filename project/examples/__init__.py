"""One job a file, each short enough to copy into a site."""
