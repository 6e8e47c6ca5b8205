"""The database backend. Django looks for it in a module called `base`."""
