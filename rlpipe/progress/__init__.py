"""Shows on the terminal how runs are getting on."""
