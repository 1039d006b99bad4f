"""Results for people: the verdict, terminal tables and the HTML page."""
