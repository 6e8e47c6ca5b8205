-- The two writes that every step makes, one round trip each. Both may be sent again after a lost
-- connection: a repeat of what has already committed changes nothing.
--
-- These are functions because each statement in one takes a new snapshot. A single statement
-- would take its snapshot first and then wait for a lock, and so miss a trip that it waited for.

CREATE FUNCTION agentops_admit(
    in_task uuid, in_fence bigint, in_lease interval,
    in_position integer, in_kind text, in_undoes bigint, in_tool text, in_effect text,
    in_proposal text, in_input text, in_key text, in_summary text, in_reasoning text,
    in_confidence double precision, in_number integer, in_timeout interval,
    in_body text, in_search text,
    OUT verdict text, OUT admitted_step bigint, OUT admitted_until timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    holder text;
    is_wanted boolean;
    moment timestamptz;
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('agentops.kill_switch'));
    -- Task.undoes
    SELECT worker, pause = '' AND CASE
        WHEN in_undoes IS NULL THEN ending = ''
        ELSE ending IN ('roll_back', 'cancel_and_undo')
    END INTO holder, is_wanted
    FROM tasks_task
    WHERE id = in_task AND fence = in_fence AND lease_expires_at IS NOT NULL
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        verdict := 'fenced';
        RETURN;
    END IF;

    verdict := 'admitted';
    SELECT step.id, attempt.deadline INTO admitted_step, admitted_until
    FROM tasks_step step JOIN tasks_attempt attempt ON attempt.step_id = step.id
    WHERE step.task_id = in_task AND step.position = in_position AND attempt.number = in_number;
    IF FOUND THEN
        RETURN;
    END IF;

    IF NOT is_wanted THEN
        verdict := 'stopped';
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM guards_halt) THEN
        verdict := 'halted';
        RETURN;
    END IF;

    moment := agentops_now();
    admitted_until := moment + in_timeout;
    INSERT INTO tasks_step (
        task_id, position, kind, undoes_id, tool, effect, proposal, input, idempotency_key, summary,
        reasoning, confidence, status, tries, in_doubt, output, error_kind, error
    ) VALUES (
        in_task, in_position, in_kind, in_undoes, in_tool, in_effect, in_proposal, in_input, in_key,
        in_summary, in_reasoning, in_confidence, 'running', in_number, false, 'null', '', ''
    )
    ON CONFLICT (task_id, position) DO UPDATE SET
        status = 'running', tries = in_number, due_at = NULL, effect = in_effect,
        input = in_input, idempotency_key = in_key, summary = in_summary
    RETURNING id INTO admitted_step;

    INSERT INTO tasks_attempt (step_id, number, worker, started_at, deadline, outcome)
    VALUES (admitted_step, in_number, holder, moment, admitted_until, 'running');

    -- Task.proceed or Task.roll_back
    UPDATE tasks_task
    SET state = CASE WHEN in_undoes IS NULL THEN 'executing' ELSE 'rolling_back' END,
        waiting_for = '', waiting_note = '', lease_expires_at = moment + in_lease
    WHERE id = in_task;

    INSERT INTO audit_event (at, action, actor, via, task, tool, body, search)
    VALUES (moment, 'attempt.started', 'system', 'engine', in_task, in_tool, in_body, in_search);
END $$;

CREATE FUNCTION agentops_record(
    in_task uuid, in_fence bigint, in_lease interval, in_step bigint, in_tool text,
    in_number integer, in_outcome text, in_duration interval, in_abandoned boolean,
    in_status text, in_in_doubt boolean, in_pause interval, in_output text,
    in_error_kind text, in_error text, in_faults text[], in_body text, in_search text,
    OUT verdict text, OUT retry_due timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := agentops_now();
BEGIN
    -- Task.prepare or Task.stumble. A task that waited for its code meanwhile passes `executing`.
    UPDATE tasks_task
    SET state = CASE
            WHEN state = 'rolling_back' THEN state
            WHEN in_status = 'succeeded' THEN 'ready'
            ELSE 'error'
        END,
        waiting_for = '', waiting_note = '', lease_expires_at = moment + in_lease
    WHERE id = in_task AND fence = in_fence AND lease_expires_at IS NOT NULL;
    IF NOT FOUND THEN
        verdict := 'fenced';
        RETURN;
    END IF;

    verdict := 'recorded';
    retry_due := moment + in_pause;
    UPDATE tasks_attempt
    SET outcome = in_outcome, duration = in_duration, error = in_error, abandoned = in_abandoned
    WHERE step_id = in_step AND number = in_number AND outcome = 'running';
    IF NOT FOUND THEN
        RETURN;
    END IF;

    UPDATE tasks_step
    SET status = in_status, in_doubt = in_in_doubt, due_at = retry_due, output = in_output,
        error_kind = in_error_kind, error = in_error, faults = in_faults,
        finished_at = CASE WHEN in_status IN ('succeeded', 'failed') THEN moment END
    WHERE id = in_step;

    INSERT INTO audit_event (at, action, actor, via, task, tool, body, search)
    VALUES (moment, 'attempt.' || in_outcome, 'system', 'engine', in_task, in_tool, in_body, in_search);
END $$;
