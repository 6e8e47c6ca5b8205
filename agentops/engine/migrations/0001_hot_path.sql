-- The two writes that every step makes, one round trip each. Both may be sent again after a lost
-- connection: a repeat of what has already committed changes nothing.
--
-- These are functions because each statement in one takes a new snapshot. A single statement
-- would take its snapshot first and then wait for a lock, and so miss a trip that it waited for.

-- The fields of these three are filled from JSON, by name; see hot_path.py and uses.for_admission.
CREATE TYPE agentops_use AS (
    amount numeric, currency text, marks jsonb, settle_seconds float8, kept_seconds float8
);

CREATE TYPE agentops_admission AS (
    task uuid, fence bigint, lease_seconds float8, slack_seconds float8, planning boolean,
    place integer, kind text, label text, undoes bigint, tool text, effect text,
    proposal text, input text, amount text, key text, summary text, reasoning text,
    confidence float8, edits integer, makers bigint[], number integer, timeout_seconds float8,
    policy integer, breaker text, demands jsonb, use agentops_use, event audit_event
);

CREATE TYPE agentops_checkpoint AS (
    task uuid, fence bigint, lease_seconds float8, slack_seconds float8, step bigint,
    number integer, outcome text, duration interval, abandoned boolean,
    status text, in_doubt boolean, pause interval, output text,
    error_kind text, error text, faults text[], breaker text, event audit_event
);

CREATE FUNCTION agentops_move(in_task uuid, in_state text, in_lease_ends timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE tasks_task
    SET state = in_state, waiting_for = '', waiting_note = '', lease_expires_at = in_lease_ends
    WHERE id = in_task;
END $$;

-- The id of an open breaker that holds the attempt, if there is one.
CREATE FUNCTION agentops_holding_breaker(in_breakers bigint[], in_lineage jsonb, in_moment timestamptz)
RETURNS bigint LANGUAGE sql AS $$
    SELECT id FROM guards_breaker
    WHERE id = ANY (in_breakers) AND NOT coalesce(
        -- A workflow's probe is a whole task, with its descendants.
        next_at <= in_moment
        OR (scope, cause, probe::text) = ('workflow', 'failures', in_lineage->>name), false
    )
    -- A tool's comes last, because it would send the step to a fallback.
    ORDER BY scope DESC LIMIT 1
$$;

-- The name of a limit that has no room, if there is one. Counts as Demand.used does.
-- It is planned each time, so it may scan where that is quicker.
CREATE FUNCTION agentops_full_limit(in_demands jsonb, in_key text)
RETURNS text LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan SET enable_seqscan = on AS $$
DECLARE
    demand record;
    used numeric;
    since timestamptz;
BEGIN
    FOR demand IN
        SELECT * FROM jsonb_to_recordset(in_demands) AS given (
            name text, tools text[], regex text, marks jsonb, currency text,
            seconds double precision, cost numeric, ceiling numeric
        ) ORDER BY name
    LOOP
        -- Not a row's lock, because at a limit's first use there is no row.
        PERFORM pg_advisory_xact_lock(hashtext(demand.name), hashtext(demand.marks::text));
        since := agentops_now() - make_interval(secs => coalesce(demand.seconds, 0));
        SELECT coalesce(sum(CASE WHEN demand.currency IS NULL THEN 1 ELSE amount END), 0) INTO used
        FROM guards_use
        WHERE (tool = ANY (demand.tools) OR tool ~ demand.regex)
            AND marks @> demand.marks AND key <> in_key
            AND (demand.currency IS NULL OR currency = demand.currency)
            AND CASE
                WHEN demand.seconds IS NULL THEN running_until > since
                ELSE at > since AND fate <> 'freed'
            END;
        IF used + demand.cost > demand.ceiling THEN
            RETURN demand.name;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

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
    PERFORM pg_advisory_xact_lock_shared(hashtext('agentops.admission'));
    SELECT worker, workflow, lineage, pause, ending, state, lease_expires_at INTO held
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

    -- Task.undoes
    IF held.pause <> '' OR (CASE
        WHEN given.undoes IS NULL THEN held.ending <> ''
        ELSE held.ending NOT IN ('roll_back', 'cancel_and_undo')
    END) THEN
        verdict := 'stopped';
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM guards_halt) THEN
        verdict := 'halted';
        RETURN;
    END IF;

    IF given.policy <> (SELECT coalesce(max(number), 0) FROM guards_policyversion) THEN
        verdict := 'outdated';
        RETURN;
    END IF;

    -- Only a person holds a whole workflow's compensations.
    flows := jsonb_build_object(held.workflow, given.task) || held.lineage;
    open_breakers := ARRAY(
        SELECT id FROM guards_breaker
        WHERE opened_at IS NOT NULL AND (
            (scope, name) = ('tool', given.breaker)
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
        -- The next probe waits for this one's answer, or else for its deadline.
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
            key, task, tool, amount, currency, marks, fate, at, running_until, expires_at
        ) VALUES (
            given.key, given.task, given.tool, (given.use).amount, (given.use).currency,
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

    INSERT INTO tasks_attempt (step_id, number, worker, started_at, deadline, outcome)
    VALUES (admitted_step, given.number, held.worker, moment, admitted_until, 'running');

    -- Task.roll_back, Task.plan or Task.proceed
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

CREATE FUNCTION agentops_record(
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

    -- Task.proceed or Task.stumble. A task stays `executing` while its steps succeed in a row.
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

    -- A tool that was given up on may still be running.
    UPDATE guards_use
    SET running_until = CASE WHEN given.abandoned THEN running_until END, fate = CASE
        WHEN given.status = 'succeeded' THEN 'happened'
        WHEN given.status = 'failed' AND step_effect <> 'read' THEN 'freed'
        ELSE fate
    END
    WHERE key = step_key;

    event_id := audit_append(given.event, moment);
END $$;
