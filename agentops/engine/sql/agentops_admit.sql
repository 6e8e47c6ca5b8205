-- Starts an attempt if nothing forbids it, in one round trip. In this order, it
--
--   1. checks that the worker still holds the task's lease
--   2. checks for a pause or an ending, and that the attempt would repeat no effect
--   3. checks the kill switch, the policy's version, the breakers and the limits
--   4. writes the use, the step, the attempt and the event
--
-- It may be sent again after a lost connection. If it has already committed, nothing changes.
--
-- This is a function because each statement in one takes a new snapshot. A single statement
-- would take its snapshot first and then wait for the lock, and so miss a trip that it waited for.

-- limits.new_use and admission.admit fill the fields of these two from JSON, by name.
CREATE TYPE agentops_use AS (
    amount numeric, currency text, marks jsonb, settle_seconds float8, kept_seconds float8
);

CREATE TYPE agentops_admission AS (
    task uuid, fence bigint, lease_seconds float8, slack_seconds float8, planning boolean,
    place integer, kind text, label text, undoes bigint, tool text, effect text,
    proposal text, input text, amount text, key text, summary text, reasoning text,
    confidence float8, edits integer, makers bigint[], number integer, timeout_seconds float8,
    policy integer, breaker text, demands jsonb, use agentops_use, event audit_event,
    call_place integer, key_seconds float8
);

CREATE FUNCTION agentops_admit(
    given agentops_admission,
    OUT verdict text, OUT objector text, OUT admitted_step bigint, OUT admitted_until timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    held record;
    flows jsonb;
    open_breakers bigint[];
    next_state text;
    lease_ends timestamptz;
    moment timestamptz;
    event_id bigint;
BEGIN
    SELECT worker, workflow, team, lineage, pause, ending, state, lease_expires_at INTO held
    FROM tasks_task
    WHERE id = given.task AND fence = given.fence AND lease_expires_at IS NOT NULL
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        verdict := 'fenced';
        RETURN;
    END IF;

    verdict := 'admitted';
    SELECT step.id, attempt.deadline INTO admitted_step, admitted_until
    FROM tasks_step step JOIN tasks_attempt attempt ON attempt.step_id = step.id
    WHERE step.task_id = given.task AND step.position = given.place AND attempt.number = given.number;
    IF FOUND THEN
        RETURN;
    END IF;

    -- Only an ending that undoes admits a compensation, as in Task.undoes.
    IF held.pause <> '' OR (CASE
        WHEN given.undoes IS NULL THEN held.ending <> ''
        ELSE held.ending NOT IN ('roll_back', 'cancel_and_undo')
    END) THEN
        verdict := 'stopped';
        RETURN;
    END IF;
    -- A late answer takes the task's row lock too, so it is either seen here or comes after.
    IF given.effect <> 'read' AND (given.number > 1 OR given.call_place < given.place) THEN
        IF agentops_would_repeat(given.task, given.call_place, given.place, given.key_seconds) THEN
            verdict := 'repeat';
            RETURN;
        END IF;
    END IF;

    -- This is admission_lock.LOCK. It is taken only now, because a trip must not queue behind an
    -- admission that waits for its task's row.
    PERFORM pg_advisory_xact_lock_shared(hashtext('agentops.admission'));
    IF EXISTS (SELECT FROM guards_halt) THEN
        verdict := 'halted';
        RETURN;
    END IF;

    IF given.policy <> (SELECT coalesce(max(number), 0) FROM guards_policyversion) THEN
        verdict := 'outdated';
        RETURN;
    END IF;

    -- A workflow's breaker holds compensations only if a person has tripped it.
    -- outside_calls.require_not_held has the same rule, for a call with no ancestors.
    flows := jsonb_build_object(held.workflow, given.task) || held.lineage;
    open_breakers := ARRAY(
        SELECT id FROM guards_breaker
        WHERE opened_at IS NOT NULL AND team IN ('', held.team) AND (
            (scope, name) IN (('tool', given.breaker), ('team', held.team))
            OR scope = 'workflow' AND flows ? name AND CASE cause
                WHEN 'hand' THEN true
                WHEN 'failures' THEN given.undoes IS NULL
                ELSE given.undoes IS NULL AND name = held.workflow
            END
        )
        ORDER BY id FOR UPDATE
    );
    IF open_breakers <> '{}' THEN
        objector := agentops_holding_breaker(open_breakers, flows, agentops_now());
        IF objector IS NOT NULL THEN
            verdict := 'broken';
            RETURN;
        END IF;
    END IF;
    IF given.demands IS NOT NULL THEN
        objector := agentops_full_limit(given.demands, given.key);
        IF objector IS NOT NULL THEN
            verdict := 'full';
            RETURN;
        END IF;
    END IF;

    moment := agentops_now();
    admitted_until := moment + make_interval(secs => given.timeout_seconds);
    IF open_breakers <> '{}' THEN
        -- The next probe waits for this one's answer, or else for its deadline. A throttle saves up
        -- one second of its allowance, which is held_tasks.BURST.
        UPDATE guards_breaker
        SET probe = CASE scope WHEN 'tool' THEN given.task ELSE (flows->>name)::uuid END,
            next_at = gap + CASE cause
                WHEN 'pace' THEN greatest(next_at, moment - interval '1 second')
                ELSE admitted_until
            END
        WHERE id = ANY (open_breakers);
    END IF;
    IF (given.use).marks IS NOT NULL THEN
        INSERT INTO guards_use (
            key, task, team, tool, amount, currency, marks, fate, at, running_until, expires_at
        ) VALUES (
            given.key, given.task, held.team, given.tool, (given.use).amount, (given.use).currency,
            (given.use).marks, 'open', moment,
            admitted_until + make_interval(secs => (given.use).settle_seconds),
            moment + make_interval(secs => (given.use).kept_seconds)
        )
        ON CONFLICT (key) DO UPDATE SET
            marks = excluded.marks, fate = 'open', at = moment,
            running_until = excluded.running_until, expires_at = excluded.expires_at;
    END IF;

    INSERT INTO tasks_step (
        task_id, position, kind, undoes_id, tool, effect, proposal, input, idempotency_key, summary,
        reasoning, confidence, edits, makers, amount, label,
        status, tries, in_doubt, output, error_kind, error
    ) VALUES (
        given.task, given.place, given.kind, given.undoes, given.tool, given.effect, given.proposal, given.input, given.key,
        given.summary, given.reasoning, given.confidence, given.edits, given.makers, given.amount, given.label,
        'running', given.number, false, 'null', '', ''
    )
    ON CONFLICT (task_id, position) DO UPDATE SET
        status = 'running', tries = given.number, due_at = NULL, effect = given.effect,
        input = given.input, idempotency_key = given.key, summary = given.summary, amount = given.amount
    RETURNING id INTO admitted_step;

    INSERT INTO tasks_attempt (step_id, number, team, worker, started_at, deadline, outcome)
    VALUES (admitted_step, given.number, held.team, held.worker, moment, admitted_until, 'running');

    -- These are the moves of Task.roll_back, Task.plan and Task.proceed.
    next_state := CASE
        WHEN given.undoes IS NOT NULL THEN 'rolling_back'
        WHEN given.planning THEN 'planning'
        ELSE 'executing'
    END;
    lease_ends := moment + make_interval(secs => given.lease_seconds);
    IF next_state <> held.state
        OR abs(date_part('epoch', lease_ends - held.lease_expires_at)) > given.slack_seconds
    THEN
        PERFORM agentops_move(given.task, next_state, lease_ends);
    END IF;

    event_id := audit_append(given.event, moment);
END $$;
