"""Claims under pytest: the plugin, and the subprocess behind the command line."""
