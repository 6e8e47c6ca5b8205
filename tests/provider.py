"""A model provider on loopback. It speaks three dialects, and refuses what the real ones would."""

import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

READ, WRITTEN = 1000, 100


@dataclass
class Say:
    """A reply. Each call is an id, a tool and its arguments, which may be broken JSON."""

    text: str = ""
    calls: list = field(default_factory=list)
    is_cut_off: bool = False
    # Why it ended, in the dialect's own word, if not for the usual reason.
    ends_with: str = ""
    # In a stream: it is called after each word, with the text so far. True drops the connection.
    after_word: Callable = lambda text: False


@dataclass
class Refuse:
    status: int
    headers: dict = field(default_factory=dict)
    message: str = "refused"


@dataclass
class Heard:
    """A request in any dialect. A message is (role, text, ids): the calls made or answered."""

    body: dict
    instructions: str
    tools: dict
    messages: list

    @property
    def turn(self):
        """How many replies the conversation already has."""
        return sum(role == "assistant" for role, _, _ in self.messages)

    @property
    def news(self):
        """What the model is told after its last reply."""
        last = max(
            (n for n, each in enumerate(self.messages) if each[0] == "assistant"), default=-1
        )
        return [text for _, text, _ in self.messages[last + 1 :]]

    def flaw(self):
        roles = [role for role, _, _ in self.messages]
        if roles[0] != "user" or roles[-1] == "assistant":
            return "it has to begin with the user, and cannot end with the model"
        made, unanswered = [], []
        for role, text, ids in [*self.messages, ("user", "the end", [])]:
            if role == "tool":
                if ids[0] not in unanswered:
                    return f"{ids[0]} is answered twice, or was never called"
                unanswered.remove(ids[0])
            elif unanswered:
                return f"{unanswered[0]} has no result"
            elif not (text or ids):
                return "a message is empty"
            else:
                made, unanswered = made + ids, list(ids)
        if len(set(made)) < len(made):
            return "two calls have one id"
        if not all(re.fullmatch(r"[\w-]{1,64}", name, re.A) for name in [*made, *self.tools]):
            return "an id or the name of a tool is not allowed"
        return None


class Provider(ThreadingHTTPServer):
    """`answer` is given each valid request, and returns a Say or a Refuse."""

    request_queue_size = 200

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.heard, self.flaws = answer, [], []
        self.ignores_stream = False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def environment(self):
        url = f"http://127.0.0.1:{self.server_port}"
        urls = {f"{name}_BASE_URL": f"{url}/v1" for name in ("OPENAI", "OLLAMA", "VLLM")}
        keys = {f"{name}_API_KEY": "for-loopback" for name in ("OPENAI", "ANTHROPIC")}
        return urls | keys | {"ANTHROPIC_BASE_URL": url, "no_proxy": "*"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(sent) < length:  # Its worker was killed.
            return
        body = json.loads(sent)
        read, write, stream = DIALECTS[self.path.partition("?")[0]]
        heard = read(body)
        self.server.heard.append(heard)
        if flaw := heard.flaw():
            self.server.flaws.append(flaw)
        answer = Refuse(400, message=flaw) if flaw else self.server.answer(heard)
        if isinstance(answer, Refuse):
            error = {"type": "error", "error": {"type": "api_error", "message": answer.message}}
            self.send(answer.status, error, answer.headers)
            return
        reply = {"id": "reply", "model": body["model"]} | write(answer)
        if body.get("stream") and not self.server.ignores_stream:
            self.send(200, "", {"Content-Type": "text/event-stream"})
            self.send_events(stream(reply), answer)
        else:
            self.send(200, reply, {})

    def send_events(self, events, say):
        said = ""
        with suppress(ConnectionError):
            for event, word in (each if type(each) is tuple else (each, "") for each in events):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
                if word and say.after_word(said := said + word):
                    return

    def send(self, status, body, headers):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(as_json(body).encode())

    def log_message(self, *_): ...


def text_in(content):
    return "".join(part.get("text", "") for part in content) if type(content) is list else content


def as_json(args):
    return args if isinstance(args, str) else json.dumps(args)


def read_chat(body):
    messages, instructions = [], []
    for each in body["messages"]:
        ids = [call["id"] for call in each.get("tool_calls", [])]
        if each["role"] in ("system", "developer"):
            instructions.append(each["content"])
        else:
            ids += [each["tool_call_id"]] if each["role"] == "tool" else []
            messages.append((each["role"], text_in(each.get("content")), ids))
    tools = {each["function"]["name"]: each["function"] for each in body.get("tools", [])}
    return Heard(body, "\n".join(instructions), tools, messages)


def write_chat(say):
    calls = [
        {"id": id, "type": "function", "function": {"name": tool, "arguments": as_json(args)}}
        for id, tool, args in say.calls
    ]
    message = {"role": "assistant", "content": say.text or None, "tool_calls": calls or None}
    end = "length" if say.is_cut_off else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": READ, "completion_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
    choices = [{"index": 0, "message": message, "finish_reason": say.ends_with or end}]
    return {"object": "chat.completion", "created": 1, "choices": choices, "usage": usage}


def read_responses(body):
    messages = []
    for each in body["input"]:
        if each.get("type") == "function_call_output":
            messages.append(("tool", each["output"], [each["call_id"]]))
        elif each.get("type") == "function_call":
            messages += [("assistant", "", [])] if messages[-1][0] != "assistant" else []
            messages[-1][2].append(each["call_id"])
        else:
            messages.append((each["role"], text_in(each["content"]), []))
    tools = {each["name"]: each for each in body.get("tools", [])}
    return Heard(body, body.get("instructions", ""), tools, messages)


def write_responses(say):
    content = [{"type": "output_text", "text": say.text, "annotations": []}]
    said = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    calls = [
        {"type": "function_call", "id": "fc_1", "call_id": id, "name": tool}
        | {"arguments": as_json(args)}
        for id, tool, args in say.calls
    ]
    usage = {"input_tokens": READ, "output_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
    output = [each | {"status": "completed"} for each in [said] * bool(say.text) + calls]
    whole = {"object": "response", "created_at": 1, "status": say.ends_with or "completed"}
    return whole | {"output": output, "usage": usage}


def read_anthropic(body):
    messages = []
    for each in body["messages"]:
        for part in (parts := each["content"]):
            if part["type"] == "tool_result":
                messages.append(("tool", text_in(part["content"]), [part["tool_use_id"]]))
        if rest := [part for part in parts if part["type"] != "tool_result"]:
            ids = [part["id"] for part in rest if part["type"] == "tool_use"]
            messages.append((each["role"], text_in(rest), ids))
    tools = {t["name"]: t | {"parameters": t["input_schema"]} for t in body.get("tools", [])}
    return Heard(body, text_in(body.get("system", "")), tools, messages)


def write_anthropic(say):
    calls = [
        {"type": "tool_use", "id": id, "name": to, "input": args} for id, to, args in say.calls
    ]
    end = "max_tokens" if say.is_cut_off else "tool_use" if calls else "end_turn"
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": say.text}] * bool(say.text) + calls,
        "stop_reason": say.ends_with or end,
        "usage": {"input_tokens": READ, "output_tokens": WRITTEN},
    }


def words_in(text):
    """The pieces of a text in a stream. A long one has fewer, to keep the tests quick."""
    return re.findall(r"\s*\S+|\s+", text) if len(text) < 100 else [text[:50], text[50:]]


# These yield events. One that has a piece of the text comes in a pair with it.


def stream_chat(reply):
    def chunk(delta, **more):
        head = {key: reply[key] for key in ("id", "model", "created")}
        return head | {"object": "chat.completion.chunk", "choices": [delta | {"index": 0}]} | more

    (choice,) = reply["choices"]
    yield chunk({"delta": {"role": "assistant"}})
    for word in words_in(choice["message"]["content"] or ""):
        yield chunk({"delta": {"content": word}}), word
    for index, call in enumerate(choice["message"]["tool_calls"] or []):
        yield chunk({"delta": {"tool_calls": [call | {"index": index}]}})
    yield chunk({"delta": {}, "finish_reason": choice["finish_reason"]})
    yield chunk({}, choices=[], usage=reply["usage"])


def stream_responses(reply):
    begun = reply | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(reply["output"]):
        item = item | {"id": f"{item['id']}_{index}"}
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        empty = {"content": []} if item["type"] == "message" else {}
        yield {"type": "response.output_item.added", "item": item | empty} | place
        for word in words_in(text_in(item.get("content", ""))):
            yield {"type": "response.output_text.delta", "delta": word} | place, word
        yield {"type": "response.output_item.done", "item": item} | place
    yield {"type": f"response.{reply['status']}", "response": reply}


def stream_anthropic(reply):
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, part in enumerate(reply["content"]):
        empty = {"text": ""} if part["type"] == "text" else {"input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": part | empty}
        more = {"type": "content_block_delta", "index": index}
        for word in words_in(part.get("text", "")):
            yield more | {"delta": {"type": "text_delta", "text": word}}, word
        if "input" in part:
            delta = {"type": "input_json_delta", "partial_json": as_json(part["input"])}
            yield more | {"delta": delta}
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": reply["stop_reason"]}
    yield {"type": "message_delta", "delta": end, "usage": reply["usage"]}
    yield {"type": "message_stop"}


DIALECTS = {
    "/v1/chat/completions": (read_chat, write_chat, stream_chat),
    "/v1/responses": (read_responses, write_responses, stream_responses),
    "/v1/messages": (read_anthropic, write_anthropic, stream_anthropic),
}
