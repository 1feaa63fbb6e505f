"""Jobs on the site's own queue."""
