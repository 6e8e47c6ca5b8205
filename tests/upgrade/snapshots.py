"""What the API says of an installation, and how two such accounts differ."""

from datetime import UTC, datetime

# Time moves the tasks of these workflows, whether or not there is an upgrade.
MOVED_BY_TIME = {"every_minute", "nap"}
# These fields hold an app's own data, in which a new key is a change.
APP_DATA = {"input", "output", "args", "result", "metadata"}


def take_snapshot(user):
    """Each part maps an id or a name to what the API says of it."""
    tasks = [task for task in user.every("/tasks") if task["workflow"] not in MOVED_BY_TIME]
    plans = [task for task in tasks if task["workflow"] == "plan"]
    schedules = user.get("/schedules")["items"]
    asked_at = datetime.now(UTC)
    approvals = {approval["id"]: approval for approval in user.every("/approvals")}
    answered_at = datetime.now(UTC)
    # During a halt a deadline moves with the clock, and it is the time left that stays the same.
    deadlines = {
        id: datetime.fromisoformat(approval.pop("deadline"))
        for id, approval in approvals.items()
        if approval["deadline"]
    }
    return {
        # The least and the most that it can be, since the answer took some time.
        "time_left": {id: (at - answered_at, at - asked_at) for id, at in deadlines.items()},
        "tasks": {task["id"]: task for task in tasks},
        "steps": {task["id"]: user.every(f"/tasks/{task['id']}/steps") for task in tasks},
        "plans": {task["id"]: user.get(f"/tasks/{task['id']}/plan") for task in plans},
        "approvals": approvals,
        "policy": user.get("/policy"),
        "limits": {limit["name"]: limit for limit in user.get("/limits")["items"]},
        "breakers": {each["name"]: each for each in user.get("/breakers")["items"]},
        "schedules": {s["workflow"]: s for s in schedules if s["workflow"] not in MOVED_BY_TIME},
    }


def differences(old, new, path=()):
    """Yields a line for each value of `old` that is gone or changed. `new` may have more fields."""
    where = ".".join(map(str, path))
    is_app_data = bool(path) and path[-1] in APP_DATA
    if isinstance(old, dict) and isinstance(new, dict) and not is_app_data:
        for key, value in old.items():
            if key in new:
                yield from differences(value, new[key], (*path, key))
            else:
                yield f"{where}.{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and not is_app_data:
        if len(old) != len(new):
            yield f"{where} had {len(old)} items, and has {len(new)}"
        for index, (was, now) in enumerate(zip(old, new, strict=False)):
            yield from differences(was, now, (*path, index))
    # By repr, because 1, 1.0 and True are equal.
    elif repr(old) != repr(new):
        yield f"{where} was {old!r}, and is {new!r}"
