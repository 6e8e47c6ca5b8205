"""Search, verify and export on a large trail: python -m benchmarks.trail [EVENTS]"""

import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from itertools import product
from pathlib import Path
from random import Random
from statistics import quantiles

import httpx
import psycopg

from audit.search_columns import SearchColumns, derive
from benchmarks.stories import EVENTS_IN_A_STORY, SECONDS_APART, Story
from tests.installation import AGENTOPS, Installation
from tests.waiting import until

SEARCHES_OF_A_KIND = 60
STORIES_AT_ONCE = 1000
COLUMNS = [
    "at",
    "retention",
    "action",
    "actor",
    "via",
    "task",
    "tool",
    "body",
    *SearchColumns._fields,
]
# Each is given a story at random.
KINDS = {
    "No search": lambda story: {},
    "Rare word": lambda story: {"q": story.booking},
    "Common word": lambda story: {"q": story.dice.choice(["refund", "supplier", "transfer"])},
    "Part of an id": lambda story: {"q": story.key[9:19]},
    "Rare Chinese word": lambda story: {"q": story.chinese},
    "Common Chinese word": lambda story: {"q": "退款"},
    "No match": lambda story: {"q": f"overdraft{story.hex(4)}"},
    "Actor with a time range": lambda story: {
        "q": f"actor:{story.reviewer}",
        "since": f"{story.at - timedelta(days=7):%F}",
        "until": f"{story.at:%F}",
    },
    "Task": lambda story: {"q": f"task:{story.task}"},
    "Amount, as $1,250.50": lambda story: {"q": f"${story.amount:,.2f}"},
    "Reference, without its hyphens": lambda story: {"q": story.invoice.replace("-", "")},
    "One of 12 people": lambda story: {"q": f"person:{story.reviewer}"},
    "An outcome that 2% have": lambda story: {"q": "outcome:undone"},
}
TABS = {"actions": "/audit/", "events": "/audit/events/"}
NOT_INDEXED = """
    SELECT FROM audit_leaf
    WHERE index >= (SELECT max(taken) FROM audit_follower WHERE name LIKE 'actions %') LIMIT 1
"""


def load(site, stories):
    """Through the real indexes and triggers, while the real clock seals and lists actions."""
    with psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database:
        for first in stories[::STORIES_AT_ONCE]:
            with database.cursor().copy(
                f"COPY audit_event ({', '.join(COLUMNS)}) FROM STDIN"
            ) as copy:
                for story in map(Story, range(first, min(first + STORIES_AT_ONCE, stories.stop))):
                    for n, (action, actor, tool, body) in enumerate(story.events()):
                        at = story.at + timedelta(seconds=n * SECONDS_APART)
                        body = body | {"workflow": "refund_booking"}
                        row = [at, "transaction", action, actor, "engine", story.task, tool]
                        copy.write_row([*row, json.dumps(body), *derive(action, actor, tool, body)])
        until(lambda: not database.execute("SELECT FROM audit_pending LIMIT 1").rowcount, 900)
        until(lambda: not database.execute(NOT_INDEXED).rowcount, 3600)
        database.execute("ANALYZE")


def p95s(browser, stories):
    """Milliseconds for the console's whole first page, by kind of search and tab."""

    def timed(kind, tab, story):
        started = time.perf_counter()
        page = browser.get(TABS[tab], params=KINDS[kind](story)).raise_for_status().text
        milliseconds = (time.perf_counter() - started) * 1000
        has_rows = 'id="histogram"' in page or 'class="entry event"' in page
        assert has_rows == (kind != "No match"), (kind, tab)
        return milliseconds

    dice, cases = Random(stories), list(product(KINDS, TABS))
    rounds = [
        {case: timed(*case, Story(dice.randrange(stories))) for case in cases}
        for _ in range(SEARCHES_OF_A_KIND + 1)
    ]
    return {case: quantiles([each[case] for each in rounds[1:]], n=20)[-1] for case in cases}


def run(site, *arguments):
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as said:
        process = subprocess.Popen(
            [AGENTOPS, "audit", *arguments], env=site.env, stdout=said, stderr=said
        )
        _, status, usage = os.wait4(process.pid, 0)
        said.seek(0)
        text = said.read()
    assert status == 0, text
    seconds, name = time.perf_counter() - started, " ".join(Path(a).name for a in arguments)
    print(f"| {name} | {seconds:.0f} s | {usage.ru_maxrss / 1024:.0f} MB | bar: {'%|' in text} |")


def signed_in(site, *roles, group=()):
    user = site.add_user(group or roles[0], *roles, group=group)
    browser = httpx.Client(base_url=site.url, trust_env=False, timeout=60)
    token = browser.get("/sign-in/").cookies["agentops_csrf"]
    form = {"username": user.name, "password": user.password, "csrfmiddlewaretoken": token}
    assert browser.post("/sign-in/", data=form).is_redirect
    return browser


def set_clock(site, seconds):
    with psycopg.connect(site.home.embedded_database_url()) as database:
        database.execute(
            "CREATE OR REPLACE FUNCTION agentops_now() RETURNS timestamptz LANGUAGE sql AS "
            f"$$ SELECT clock_timestamp() + interval '{seconds} seconds' $$"
        )


def main(events=1_000_000):
    stories = events // EVENTS_IN_A_STORY
    with tempfile.TemporaryDirectory() as directory, Installation(directory) as site:
        site.up()
        # Or the stories would be older than the sign-in, and so count as inserted into the past.
        set_clock(site, -351 * 86400)
        browser = signed_in(site, "auditor")
        ((step,),) = site.sql("SELECT id FROM audit_event ORDER BY at LIMIT 1")
        site.command("audit", "verify", "--clock-step", str(step))
        # For the same reason, the clock must record no verification until all stories are there.
        with psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database:
            database.execute("SELECT pg_advisory_lock(hashtext('audit.archives'))")
            set_clock(site, 0)
            load(site, range(stories // 10))
            small = p95s(browser, stories // 10)
            load(site, range(stories // 10, stories))
        large = p95s(browser, stories)
        print(f"| Search | Actions at {events // 10:,} | at {events:,} | Events | at {events:,} |")
        for kind in KINDS:
            cells = [f"{p95[kind, tab]:.0f} ms" for tab in TABS for p95 in (small, large)]
            print(f"| {kind} | {' | '.join(cells)} |")
        print(
            site.sql("SELECT pg_size_pretty(pg_database_size(current_database()))")[0][0],
            flush=True,
        )
        run(site, "verify")
        run(site, "reindex")
        run(site, "export", f"{directory}/trail.csv")
        run(site, "export", f"{directory}/trail.jsonl")
        run(site, "verify", f"{directory}/trail.jsonl")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
