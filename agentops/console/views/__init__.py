"""The views, with a module for each part of the console. `console.urls` has their addresses."""
