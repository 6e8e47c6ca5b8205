"""A scripted model on loopback, for agents whose requests `tests.provider` would not accept."""

import json
import threading
from http.server import ThreadingHTTPServer

from tests import provider
from tests.provider import Say


class ScriptedModel(ThreadingHTTPServer):
    """Makes each call in turn, and then stops. A call may be a function that returns one."""

    def __init__(self, calls):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # What it has been told of each call.
        self.calls, self.told = calls, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, body):
        if not body.get("tools"):
            return Say("A title")
        self.told = list(results_in(body))
        if len(self.told) == len(self.calls):
            return Say("Finished.")
        call = self.calls[len(self.told)]
        return Say(calls=[(f"call_{len(self.told)}", *(call() if callable(call) else call))])


class Handler(provider.Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (dialect := provider.DIALECTS.get(self.path.partition("?")[0])) is None:
            return self.send(404, {}, {})
        _, write, stream = dialect
        say = self.server.answer(body)
        reply = {"id": f"reply_{len(self.server.told)}", "model": body["model"]} | write(say)
        for item in reply.get("output", []):
            if item.get("name") == "apply_patch":  # It takes text, and no JSON.
                item |= {"type": "custom_tool_call", "input": item.pop("arguments")}
        self.send(200, "", {"Content-Type": "text/event-stream"})
        return self.send_events(stream(reply), say)


def results_in(body):
    for item in body.get("input", []):
        if item.get("type", "").endswith("_call_output"):
            yield provider.text_in(item["output"])
    for message in body.get("messages", []):
        for part in message["content"] if isinstance(message["content"], list) else []:
            if part["type"] == "tool_result":
                yield provider.text_in(part["content"])
