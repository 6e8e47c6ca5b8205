"""The embedded Valkey. It carries only wake-ups, so it keeps nothing on disk."""

import redis

from agentops.stack import binaries
from agentops.stack.home import Home
from agentops.stack.ports import LOOPBACK
from agentops.stack.supervisor import SupervisedProcess


def server(home: Home) -> SupervisedProcess:
    """Return the server's process, not yet started."""
    # The password goes in a file, because any user can read a command line.
    config = home.write(
        "valkey.conf",
        f"bind {LOOPBACK}\n"
        f"port {home.usable_port('valkey')}\n"
        f"requirepass {home.secret('valkey')}\n"
        'save ""\n',
    )
    return SupervisedProcess(
        home,
        "valkey",
        [str(binaries.program("valkey-server")), str(config)],
        options={"cwd": config.parent},
        is_ready=lambda: why_unreachable(home.embedded_redis_url()) is None,
        log=home.folder("logs") / "valkey.log",
    )


def why_unreachable(url: str) -> str | None:
    """Return why the Redis at this address does not answer, or None if it does."""
    try:
        with redis.Redis.from_url(url, socket_timeout=5, socket_connect_timeout=5) as client:
            client.ping()
    except redis.RedisError as error:
        return str(error)
    except TypeError as error:
        return f"it has an option that does not go with its scheme: {error}"
    except ValueError:  # Its message may quote the password.
        return "it is not a URL of the form redis://:PASSWORD@HOST:PORT/0"
    return None
