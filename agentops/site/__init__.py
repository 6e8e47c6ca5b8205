"""The Django project: settings, URLs, and the ASGI application with its middleware.

It puts the other packages together, so only the commands import it. To follow a request from the
socket to its view, start in `asgi`.
"""
