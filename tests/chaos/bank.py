"""The bank, in a process of its own: python -m tests.chaos.bank PORT LEDGER SEED"""

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from tests.chaos.orders import PAYMENTS, TIMEOUT_SECONDS

# It would make any other twice, if it were asked twice.
KEEPS_KEYS = {"hold", "hold.undo", "insure", "insure.undo"}
DROPPED_SHARE = 0.01
# These arrive when their outcome has been settled, and a retry may have been sent.
DELAYED_SHARE, DELAYED_BY_SECONDS = 0.005, 4
# A stalled payment is made this long before its deadline.
STALL_MARGIN_SECONDS = 2

direct = build_opener(ProxyHandler({}))


def ask(address, op, **request):
    """Send a request. Returns False if the bank has no such thing, and raises any other error."""
    try:
        direct.open(address, json.dumps(request | {"op": op}).encode(), TIMEOUT_SECONDS).close()
    except HTTPError as error:
        if error.code != 404:
            raise
        return False
    return True


def ask_in_attempt(attempt, op, order, **request):
    """Do the same for a tool, whose `attempt` is its current step or its go-ahead."""
    request |= {"key": attempt.idempotency_key, "deadline": attempt.deadline.timestamp()}
    caller = os.environ.get("CHAOS_CALLER", "")
    return ask(os.environ["CHAOS_BANK"], op, order=order, caller=caller, **request)


class Bank(ThreadingHTTPServer):
    request_queue_size = 500

    def __init__(self, port, ledger, seed):
        super().__init__(("127.0.0.1", int(port)), Teller)
        self.ledger, self.dice = Path(ledger), Random(seed)
        self.keys, self.made, self.lock = set(), set(), threading.Lock()
        # Whose payments are stalled, so that a fault finds them in flight, and until when.
        self.stalled_caller, self.stalled_until = None, 0

    def handle_error(self, *_):
        """Its callers are killed in the middle of their requests."""

    def serve_a_script(self, request):
        """The status of the answer to the operator, or to whoever makes the faults."""
        with self.lock:
            if request["op"] == "stall":
                self.stalled_caller, self.stalled_until = request["caller"], 0
                return 200
            if request["op"] == "is_stalling":
                return 200 if self.stalled_until > time.time() + request["for_seconds"] else 404
            return 200 if (request["tool"], request["order"]) in self.made else 404

    def serve_a_tool(self, request):
        # Slow on both sides of the commit, so that faults find requests in flight.
        time.sleep(self.dice.uniform(0, 0.15))
        commit_at = 0
        if request["op"] in PAYMENTS and request["caller"] == self.stalled_caller:
            commit_at = self.stalled_until = request["deadline"] - STALL_MARGIN_SECONDS
        elif request["op"] not in ("find", "balance") and self.dice.random() < DELAYED_SHARE:
            commit_at = request["deadline"] + DELAYED_BY_SECONDS
        time.sleep(max(commit_at - time.time(), 0))
        status = self.commit(request)
        time.sleep(self.dice.uniform(0, 0.15))
        return status

    def commit(self, request):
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
            self.made.add((request["op"], request["order"]))
            is_dropped = self.dice.random() < DROPPED_SHARE
            with self.ledger.open("a") as ledger:
                ledger.write(
                    json.dumps(request | {"at": time.time(), "dropped": is_dropped}) + "\n"
                )
            return None if is_dropped else 200


class Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        serve = self.server.serve_a_tool if "key" in request else self.server.serve_a_script
        if status := serve(request):
            self.send_response(status)
            self.end_headers()

    def log_message(self, *_): ...


if __name__ == "__main__":
    Bank(*sys.argv[1:]).serve_forever()
