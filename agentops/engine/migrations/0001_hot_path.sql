-- The two writes that every step makes, one round trip each. Both may be sent again after a lost
-- connection: a repeat of what has already committed changes nothing.
--
-- These are functions because each statement in one takes a new snapshot. A single statement
-- would take its snapshot first and then wait for a lock, and so miss a trip that it waited for.

-- Takes what trail.fields returns.
CREATE FUNCTION agentops_append(in_task uuid, in_moment timestamptz, in_event jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit_event (
        at, task, retention, action, actor, via, tool, body, search, pairs, approvers, amount, currency
    )
    SELECT in_moment, in_task, retention, action, actor, via, tool, body, search, pairs, approvers,
        amount, currency
    FROM jsonb_populate_record(NULL::audit_event, in_event);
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
CREATE FUNCTION agentops_full_limit(in_demands jsonb, in_key text)
RETURNS text LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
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
    in_task uuid, in_fence bigint, in_lease interval, in_planning boolean,
    in_position integer, in_kind text, in_label text, in_undoes bigint, in_tool text, in_effect text,
    in_proposal text, in_input text, in_key text, in_summary text, in_reasoning text,
    in_confidence double precision, in_number integer, in_timeout interval,
    in_edits integer, in_makers bigint[],
    in_policy integer, in_breaker text, in_demands jsonb, in_use jsonb,
    in_amount text, in_event jsonb,
    OUT verdict text, OUT objector text, OUT admitted_step bigint, OUT admitted_until timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    holder text;
    flow text;
    flows jsonb;
    open_breakers bigint[];
    is_wanted boolean;
    moment timestamptz;
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('agentops.admission'));
    -- Task.undoes
    SELECT worker, workflow, jsonb_build_object(workflow, id) || lineage, pause = '' AND CASE
        WHEN in_undoes IS NULL THEN ending = ''
        ELSE ending IN ('roll_back', 'cancel_and_undo')
    END INTO holder, flow, flows, is_wanted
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

    IF in_policy <> (SELECT coalesce(max(number), 0) FROM guards_policyversion) THEN
        verdict := 'outdated';
        RETURN;
    END IF;

    -- Only a person holds a whole workflow's compensations.
    open_breakers := ARRAY(
        SELECT id FROM guards_breaker
        WHERE opened_at IS NOT NULL AND (
            (scope, name) = ('tool', in_breaker)
            OR scope = 'workflow' AND flows ? name AND CASE cause
                WHEN 'hand' THEN true
                WHEN 'failures' THEN in_undoes IS NULL
                ELSE in_undoes IS NULL AND name = flow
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
    IF in_demands <> '[]' THEN
        objector := agentops_full_limit(in_demands, in_key);
        IF objector IS NOT NULL THEN
            verdict := 'full';
            RETURN;
        END IF;
    END IF;

    moment := agentops_now();
    admitted_until := moment + in_timeout;
    IF open_breakers <> '{}' THEN
        -- The next probe waits for this one's answer, or else for its deadline.
        UPDATE guards_breaker
        SET probe = CASE scope WHEN 'tool' THEN in_task ELSE (flows->>name)::uuid END,
            next_at = gap + CASE cause
                WHEN 'pace' THEN greatest(next_at, moment - interval '1 second')
                ELSE admitted_until
            END
        WHERE id = ANY (open_breakers);
    END IF;
    IF in_use <> 'null' THEN
        INSERT INTO guards_use (
            key, task, tool, amount, currency, marks, fate, at, running_until, expires_at
        ) VALUES (
            in_key, in_task, in_tool, (in_use->>'amount')::numeric, in_use->>'currency',
            in_use->'marks', 'open', moment,
            admitted_until + make_interval(secs => (in_use->>'settle')::double precision),
            moment + make_interval(secs => (in_use->>'kept_seconds')::double precision)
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
        in_task, in_position, in_kind, in_undoes, in_tool, in_effect, in_proposal, in_input, in_key,
        in_summary, in_reasoning, in_confidence, in_edits, in_makers, in_amount, in_label,
        'running', in_number, false, 'null', '', ''
    )
    ON CONFLICT (task_id, position) DO UPDATE SET
        status = 'running', tries = in_number, due_at = NULL, effect = in_effect,
        input = in_input, idempotency_key = in_key, summary = in_summary, amount = in_amount
    RETURNING id INTO admitted_step;

    INSERT INTO tasks_attempt (step_id, number, worker, started_at, deadline, outcome)
    VALUES (admitted_step, in_number, holder, moment, admitted_until, 'running');

    -- Task.roll_back, Task.plan or Task.proceed
    UPDATE tasks_task
    SET state = CASE
            WHEN in_undoes IS NOT NULL THEN 'rolling_back'
            WHEN in_planning THEN 'planning'
            ELSE 'executing'
        END,
        waiting_for = '', waiting_note = '', lease_expires_at = moment + in_lease
    WHERE id = in_task;

    PERFORM agentops_append(in_task, moment, in_event);
END $$;

CREATE FUNCTION agentops_record(
    in_task uuid, in_fence bigint, in_lease interval, in_step bigint,
    in_number integer, in_outcome text, in_duration interval, in_abandoned boolean,
    in_status text, in_in_doubt boolean, in_pause interval, in_output text,
    in_error_kind text, in_error text, in_faults text[], in_breaker text, in_event jsonb,
    OUT verdict text, OUT retry_due timestamptz, OUT is_watched boolean
) LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := agentops_now();
    step_key text;
    step_effect text;
BEGIN
    -- Task.prepare or Task.stumble. A task that waited for its code meanwhile passes `executing`.
    UPDATE tasks_task
    SET state = CASE
            WHEN state IN ('rolling_back', 'planning') THEN state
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
    is_watched := EXISTS (
        SELECT FROM guards_breaker WHERE (scope, name) = ('tool', in_breaker) AND failures > 0
    );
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
    WHERE id = in_step
    RETURNING idempotency_key, effect INTO step_key, step_effect;

    -- A tool that was given up on may still be running.
    UPDATE guards_use
    SET running_until = CASE WHEN in_abandoned THEN running_until END, fate = CASE
        WHEN in_status = 'succeeded' THEN 'happened'
        WHEN in_status = 'failed' AND step_effect <> 'read' THEN 'freed'
        ELSE fate
    END
    WHERE key = step_key;

    PERFORM agentops_append(in_task, moment, in_event);
END $$;
