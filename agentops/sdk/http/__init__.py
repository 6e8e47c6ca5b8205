"""What the SDK knows about the HTTP clients that tools use. It imports nothing else of the SDK.

- `client_errors` reads the status and the headers from a client's error.
- `traffic` records the requests that a block of code sends, for `single_request()`.
- `url_masking` takes credentials out of the URLs in an error's message.
"""
