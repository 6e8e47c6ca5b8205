"""Every due task gets a message in the queue, and a backlog does not multiply them."""

import json
from base64 import b64decode

import pytest
from django.db import transaction

from agentops import Retry, Transient
from agentops.accounts.callers import THE_SERVER
from agentops.engine import due_tasks
from agentops.engine.due_tasks import send_due
from agentops.engine.worker import run_task
from agentops.tasks import actions, queue
from agentops.tasks.queue import Lane
from agentops.tasks.submit import submit
from audit.now import now
from tests.driving import Desk, advance, fresh, in_thread, raising, run, start

pytestmark = pytest.mark.usefixtures("db")


def queued(lane=Lane.NORMAL):
    """The ids in a lane, next first."""
    messages = reversed(queue.redis_client().lrange(lane.value, 0, -1))
    return [json.loads(b64decode(json.loads(each)["body"]))[0][0] for each in messages]


def test_a_lost_message_is_sent_again_once():
    task = start(Desk().pay)
    assert queued() == [str(task.pk)]
    queue.redis_client().flushall()
    advance(5)
    for sender in [in_thread(send_due) for _ in range(3)]:
        sender.result()
    assert queued() == [str(task.pk)]


def test_a_backlog_does_not_multiply_its_messages():
    desk = Desk()
    ids = [str(start(desk.pay).pk) for _ in range(20)]
    for _ in range(5):
        advance(3600)
        send_due()
    assert queued() == ids


def test_a_message_lost_ahead_of_a_backlog_is_noticed():
    desk = Desk()
    lost = start(desk.pay)
    queue.redis_client().flushall()
    advance(5)
    later = start(desk.pay)
    send_due()
    assert queued() == [str(later.pk), str(lost.pk)]


def take_message():
    """Take the next message, as a worker does before it looks at the task."""
    queue.redis_client().rpop(Lane.NORMAL.value)


def start_apart(how_many):
    """Start tasks whose messages are sent further apart than a message may be in transit."""
    desk, tasks = Desk(), []
    for _ in range(how_many):
        tasks.append(start(desk.pay))
        advance(5)
    return tasks


def ids_of(*tasks):
    return [str(task.pk) for task in tasks]


def test_only_the_messages_that_a_dead_worker_took_from_a_backlog_are_sent_again():
    first, second, third, fourth = start_apart(4)
    take_message()
    take_message()
    for _ in range(3):
        send_due()
        advance(5)
    assert queued() == ids_of(third, fourth, first, second)


def test_a_message_on_its_way_to_a_worker_is_not_sent_again():
    start(Desk().pay)
    take_message()
    send_due()
    assert queued() == []


def test_a_lost_backlog_is_sent_again_batch_by_batch(monkeypatch):
    monkeypatch.setattr(due_tasks, "MAX_BATCH", 2)
    tasks = start_apart(5)
    queue.redis_client().flushall()
    for _ in range(5):
        send_due()
    assert queued() == ids_of(*tasks)


def test_waking_a_task_that_is_already_queued_sends_no_second_message():
    task = start(Desk().pay)
    actions.pause(THE_SERVER, task.pk)
    actions.resume(THE_SERVER, task.pk)
    assert queued() == ids_of(task)


def test_a_stale_message_hides_a_loss_only_until_it_is_taken():
    lost, done, waiting = start_apart(3)
    take_message()
    run(done)
    send_due()
    assert queued() == ids_of(done, waiting)
    take_message()
    send_due()
    assert queued() == ids_of(waiting, lost)


def hand_to_a_dead_worker(task):
    with transaction.atomic():
        task = fresh(task)
        queue.mark_due(task, now(), to_queue="agentops.worker.dead")
        task.save()


def test_a_task_in_a_workers_own_queue_costs_a_backlog_one_message_at_most():
    handed_over, *backlog = start_apart(4)
    take_message()
    hand_to_a_dead_worker(handed_over)
    for _ in range(5):
        advance(3600)
        send_due()
    assert len(queued()) <= len(backlog) + 1


def test_a_task_in_a_dead_workers_queue_is_sent_again_though_the_lane_is_never_empty():
    desk = Desk()
    handed_over = start(desk.pay)
    take_message()
    start(desk.pay)
    advance(5)
    hand_to_a_dead_worker(handed_over)
    for _ in range(10):
        advance(5)
        start(desk.pay)
        send_due()
        next_id = queued()[0]
        take_message()
        run_task(next_id)
    assert fresh(handed_over).waiting_for == "approval"


def test_a_timer_is_sent_when_it_is_due_and_not_before():
    desk = Desk(raising(Transient()), category="internal", retry=Retry(delay=100, jitter=0))
    task = run(start(desk.pay))
    queue.redis_client().flushall()
    advance(50)
    send_due()
    assert queued() == []
    advance(51)
    send_due()
    assert queued() == [str(task.pk)]


@pytest.mark.parametrize(("priority", "lane"), [(5, Lane.HIGH), (-5, Lane.LOW)])
def test_priority_chooses_the_lane_for_first_and_later_messages(priority, lane):
    task = submit(THE_SERVER, Desk().pay.name, {}, priority=priority)
    assert queued(lane) == [str(task.pk)]
    queue.redis_client().flushall()
    advance(5)
    send_due()
    assert queued(lane) == [str(task.pk)]
