import time


def until(condition, seconds=60):
    """Wait for a condition and return its value. The limit only keeps a failure from hanging."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"never true: {condition}"
        time.sleep(0.02)
    return value
