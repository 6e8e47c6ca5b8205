ALTER TYPE agentops_checkpoint
    ADD ATTRIBUTE input_tokens bigint, ADD ATTRIBUTE output_tokens bigint,
    ADD ATTRIBUTE cost numeric, ADD ATTRIBUTE unpriced integer;

CREATE OR REPLACE FUNCTION agentops_record(
    given agentops_checkpoint,
    OUT verdict text, OUT retry_due timestamptz, OUT is_watched boolean
) LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := agentops_now();
    held record;
    next_state text;
    lease_ends timestamptz := moment + make_interval(secs => given.lease_seconds);
    event_id bigint;
    step_key text;
    step_effect text;
BEGIN
    SELECT state, lease_expires_at INTO held
    FROM tasks_task
    WHERE id = given.task AND fence = given.fence AND lease_expires_at IS NOT NULL
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        verdict := 'fenced';
        RETURN;
    END IF;

    -- Task.proceed or Task.move_to_error. A task stays `executing` while its steps succeed in a row.
    next_state := CASE
        WHEN held.state IN ('rolling_back', 'planning') THEN held.state
        WHEN given.status = 'succeeded' THEN 'executing'
        ELSE 'error'
    END;
    IF next_state <> held.state
        OR abs(date_part('epoch', lease_ends - held.lease_expires_at)) > given.slack_seconds
    THEN
        PERFORM agentops_move(given.task, next_state, lease_ends);
    END IF;

    verdict := 'recorded';
    retry_due := moment + given.pause;
    is_watched := EXISTS (
        SELECT FROM guards_breaker WHERE (scope, name) = ('tool', given.breaker) AND failures > 0
    );
    UPDATE tasks_attempt
    SET outcome = given.outcome, duration = given.duration, error = given.error, abandoned = given.abandoned
    WHERE step_id = given.step AND number = given.number AND outcome = 'running';
    IF NOT FOUND THEN
        RETURN;
    END IF;

    UPDATE tasks_step
    SET status = given.status, in_doubt = given.in_doubt, due_at = retry_due, output = given.output,
        error_kind = given.error_kind, error = given.error, faults = given.faults,
        finished_at = CASE WHEN given.status IN ('succeeded', 'failed') THEN moment END
    WHERE id = given.step
    RETURNING idempotency_key, effect INTO step_key, step_effect;

    -- The outcome is the one that limits.set_use_outcome would store, in the column `fate`.
    -- A tool that was given up on may still be running.
    UPDATE guards_use
    SET running_until = CASE WHEN given.abandoned THEN running_until END, fate = CASE
        WHEN given.status = 'succeeded' THEN 'happened'
        WHEN given.status = 'failed' AND step_effect <> 'read' THEN 'freed'
        ELSE fate
    END
    WHERE key = step_key;

    event_id := audit_append(given.event, moment);

    -- This comes last, because all the tasks of a workflow share the row and its lock.
    IF given.input_tokens IS NOT NULL THEN
        INSERT INTO health_usagetotal AS total (minute, workflow, team, input_tokens, output_tokens, cost, unpriced)
        SELECT date_trunc('minute', moment), workflow, team,
            given.input_tokens, given.output_tokens, given.cost, given.unpriced
        FROM tasks_task WHERE id = given.task
        ON CONFLICT (minute, workflow, team) DO UPDATE SET
            input_tokens = total.input_tokens + given.input_tokens,
            output_tokens = total.output_tokens + given.output_tokens,
            cost = total.cost + given.cost, unpriced = total.unpriced + given.unpriced;
    END IF;
END $$;
