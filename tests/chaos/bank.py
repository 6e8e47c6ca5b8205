"""The bank, in a process of its own: python -m tests.chaos.bank PORT LEDGER SEED"""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random

# It would make any other twice, if it were asked twice.
KEEPS_KEYS = {"hold", "hold.undo"}
DROPPED_SHARE = 0.01
# These arrive when their outcome has been settled, and a retry may have been sent.
DELAYED_SHARE, DELAYED_BY_SECONDS = 0.005, 4


class Bank(ThreadingHTTPServer):
    request_queue_size = 500

    def __init__(self, port, ledger, seed):
        super().__init__(("127.0.0.1", int(port)), Teller)
        self.ledger, self.dice = Path(ledger), Random(seed)
        self.keys, self.lock = set(), threading.Lock()

    def handle_error(self, *_):
        """Its callers are killed in the middle of their requests."""

    def serve(self, request):
        """The status of the answer, or None if that is lost."""
        with self.lock:
            if request["op"] == "find":
                return 200 if request["key"] in self.keys else 404
            if time.time() > request["deadline"]:
                with self.ledger.with_name("late").open("a") as late:
                    print(request["op"], file=late)
                return 408
            if request["op"] == "balance" or (
                request["op"] in KEEPS_KEYS and request["key"] in self.keys
            ):
                return 200
            self.keys.add(request["key"])
            is_dropped = self.dice.random() < DROPPED_SHARE
            with self.ledger.open("a") as ledger:
                ledger.write(
                    json.dumps(request | {"at": time.time(), "dropped": is_dropped}) + "\n"
                )
            return None if is_dropped else 200


class Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # Slow on both sides of the commit, so that faults find requests in flight.
        time.sleep(self.server.dice.uniform(0, 0.15))
        if request["op"] not in ("find", "balance") and self.server.dice.random() < DELAYED_SHARE:
            time.sleep(max(request["deadline"] + DELAYED_BY_SECONDS - time.time(), 0))
        status = self.server.serve(request)
        time.sleep(self.server.dice.uniform(0, 0.15))
        if status:
            self.send_response(status)
            self.end_headers()

    def log_message(self, *_): ...


if __name__ == "__main__":
    Bank(*sys.argv[1:]).serve_forever()
