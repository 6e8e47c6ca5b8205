import json
from pathlib import Path

WRITES = {
    "book_reservation",
    "cancel_reservation",
    "send_certificate",
    "update_reservation_baggages",
    "update_reservation_flights",
    "update_reservation_passengers",
}


def load(path):
    """For each conversation, its calls in order with their recorded results."""
    return [calls_of(json.loads(line)["messages"]) for line in Path(path).read_bytes().splitlines()]


def calls_of(messages):
    calls = [call["function"] for message in messages for call in message.get("tool_calls") or []]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    # Paired by order, because a model may use one call id twice.
    return [
        {"tool": call["name"], "args": json.loads(call["arguments"]), "result": result}
        for call, result in zip(calls, results, strict=True)
    ]
