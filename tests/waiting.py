import time

MIN_PAUSE_SECONDS = 0.02
MAX_PAUSE_SECONDS = 0.2
# A costly condition, such as a request, would take the CPU from the work that it is waiting for.
PAUSE_PER_SECOND_OF_CHECKING = 5


def until(condition, seconds=60):
    """Wait for a condition and return its value. The limit only keeps a failure from hanging."""
    give_up_at = time.monotonic() + seconds
    while True:
        started = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < give_up_at, f"never true: {condition}"
        pause = (time.monotonic() - started) * PAUSE_PER_SECOND_OF_CHECKING
        time.sleep(min(max(pause, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS))
