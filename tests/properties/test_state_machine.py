"""Random workflows, faults and people. The promises are judged by the world's own log."""

from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from agentops.tasks.models import FINAL, Task
from agentops.testing import database
from agentops.web import action_rows
from approvals.models import Approval
from audit.actions import index
from tests.driving import advance, fresh, nudge, run_all, set_clock, set_policy, start, summaries
from tests.properties import states
from tests.properties.people import People
from tests.properties.size import seeded
from tests.properties.world import (
    EFFECTS,
    MEANWHILE,
    POLICY,
    WITHOUT_EFFECT,
    Call,
    World,
    task_of,
)

NAMES = "abc"
MAX_ROUNDS_TO_END = 60

faults = st.lists(st.sampled_from(["lost", "lost", *WITHOUT_EFFECT, *MEANWHILE]), max_size=2)
calls = st.builds(
    Call,
    tool=st.sampled_from(list(EFFECTS)),
    reviewed=st.sampled_from([False, False, True]),
    block=st.sampled_from([None, None, "optional", "escalating"]),
    faults=faults,
    undo_faults=faults,
)
steps = st.sampled_from([calls] * 6 + [st.just("sleep"), st.just("commit")]).flatmap(lambda s: s)
programs = st.lists(steps, min_size=2, max_size=4)
names = st.sampled_from(NAMES)
# A slow worker lets several things happen before it looks.
slow = st.sampled_from([False, False, True])


class Tasks(RuleBasedStateMachine):
    def __init__(self, world, watcher):
        super().__init__()
        self.watcher = watcher
        database.empty()
        set_clock(0)
        set_policy(POLICY)
        self.world, self.people = world, People(world)
        world.clear(self.people)

    @initialize(given=st.tuples(*[programs for _ in NAMES]), slow=slow)
    def submit(self, given, slow):
        for name, program in zip(NAMES, given, strict=True):
            self.world.add(name, program)
            self.people.tasks[name] = start(self.world.program, self.people.maker, name=name)
        self.work(slow)

    @rule(choice=st.integers(0, 3), slow=slow)
    def decide(self, choice, slow):
        if approval := self.requests().first():
            self.people.answer(approval, choice)
        self.work(slow)

    @rule(name=names, slow=slow)
    def pause_or_resume(self, name, slow):
        (self.people.resume if name in self.people.paused else self.people.pause)(name)
        self.work(slow)

    @rule(name=names, undo=st.sampled_from([True, True, False]), slow=slow)
    def cancel(self, name, undo, slow):
        self.people.cancel(name, undo)
        self.work(slow)

    @rule(slow=slow)
    def trip_or_release(self, slow):
        (self.people.release if self.people.is_halted else self.people.trip)()
        self.work(slow)

    # Past a retry, the settling of a lost answer, and the life of a key.
    @rule(seconds=st.sampled_from([61, 2, 25 * 3600]), slow=slow)
    def let_time_pass(self, seconds, slow):
        advance(seconds)
        self.work(slow)

    @rule(name=names)
    def wake_for_nothing(self, name):
        nudge(self.people.tasks[name])

    @invariant()
    def nothing_is_sent_without_leave(self):
        assert self.people.errors == []
        assert [each for each in self.world.log if each.objection] == []

    @invariant()
    def nothing_is_done_twice(self):
        answered = set()
        for request in self.world.log:
            assert request.label not in answered, f"{request} had finished"
            assert self.world.effects(request.label) <= 1, f"{request} had its effect twice"
            answered |= {request.label} if request.is_answered else set()

    def teardown(self):
        """The faults run out, people answer, and then every task has to end."""
        for _ in range(MAX_ROUNDS_TO_END):
            if self.people.is_halted:
                self.people.release()
            for name in sorted(self.people.paused):
                self.people.resume(name)
            for approval in self.requests():
                self.people.answer(approval)
            run_all()
            if not Task.objects.exclude(state__in=FINAL).exists():
                break
            advance(61)
        self.nothing_is_sent_without_leave()
        self.nothing_is_done_twice()
        for name, task in self.people.tasks.items():
            self.check_its_states(fresh(task))
            self.check_its_end(name, fresh(task))
        # The list was made in pieces, between the rules. It must be what the events give at once.
        assert index.wrong_entries(None, None) == set()

    def check_its_states(self, task):
        assert task.is_final, f"{task} is {task.state}: {task.waiting_note}"
        path = ["idle", *(write.new for write in self.watcher.writes(task))]
        assert path[-1] == task.state
        assert self.watcher.wrong_writes(task) == [], path
        if "rolling_back" in path:
            assert task.state != "completed", path

    def check_its_end(self, name, task):
        calls = {label: call for label, call in self.world.calls.items() if task_of(label) == name}
        made = {label for label in calls if self.world.effects(label)}
        undone = {label for label in calls if self.world.effects(f"-{label}")}
        assert sorted(summaries(task, "done")) == sorted(made - undone)
        assert len(summaries(task, "undone")) == len(undone)
        outcomes = {row.sentence: row.outcome for row in action_rows.of_tasks([task.pk])}
        assert {label for label in outcomes if outcomes[label] == "undone"} == undone
        in_effect = {label for label in calls if outcomes.get(label) in ("done", "undo_failed")}
        assert {label for label in in_effect if calls[label].tool != "read"} == made - undone
        assert (task.state == "cancelled") == (name in self.people.cancelled)
        if task.state == "rolled_back":
            assert made == undone != set()
        if task.state == "completed":
            needed = {label for label, call in calls.items() if call.block != "optional"}
            assert task.result == {label: f"receipt {label}" for label in {*task.result, *needed}}
            assert made == {label for label in task.result if calls[label].tool != "read"}
            assert not undone

    def requests(self):
        return Approval.objects.filter(status="pending").order_by("created_at")

    def work(self, slow):
        if not slow:
            run_all()
            index.follow_unsealed()


def test_the_promises_hold_whatever_happens(db):
    world = World()
    with states.watching() as watcher:
        settings = seeded(12, stateful_step_count=10)
        run_state_machine_as_test(lambda: Tasks(world, watcher), settings=settings)
