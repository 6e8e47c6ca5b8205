CREATE FUNCTION agentops_covers(
    one guards_use, tools text[], regex text, marks jsonb, currency text
) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (one.tool = ANY (tools) OR one.tool ~ regex)
        AND one.marks @> marks
        AND (currency IS NULL OR one.currency = currency)
$$;

CREATE TYPE agentops_counting AS (
    name text, tools text[], regex text, marks jsonb, currency text, seconds float8
);

CREATE FUNCTION agentops_sum_uses(
    counting agentops_counting, since timestamptz, until timestamptz,
    OUT quantity numeric, OUT uses bigint
) LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan SET enable_seqscan = on AS $$
BEGIN
    SELECT coalesce(sum(CASE WHEN counting.currency IS NULL THEN 1 ELSE amount END), 0), count(*)
    INTO quantity, uses
    FROM guards_use one
    WHERE agentops_covers(one, counting.tools, counting.regex, counting.marks, counting.currency)
        AND at > least(since, until) AND at <= greatest(since, until) AND fate <> 'freed';
    IF until < since THEN
        quantity := -quantity;
    END IF;
END $$;

CREATE FUNCTION agentops_used(
    counting agentops_counting, own_key text, OUT used numeric, OUT uses_read bigint
) LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan SET enable_seqscan = on AS $$
DECLARE
    since timestamptz := agentops_now() - make_interval(secs => counting.seconds);
    kept record;
BEGIN
    IF counting.seconds IS NULL THEN
        SELECT count(*), 0 INTO used, uses_read FROM guards_use one
        WHERE agentops_covers(one, counting.tools, counting.regex, counting.marks, NULL)
            AND running_until > agentops_now() AND key <> own_key;
        RETURN;
    END IF;

    SELECT * INTO kept FROM guards_runningtotal WHERE key = md5(counting::text) AND ends_at > since;
    IF FOUND THEN
        SELECT kept.total + oldest.quantity + newest.quantity + corrections.quantity, 0
        INTO used, uses_read
        FROM agentops_sum_uses(counting, since, kept.starts_at) oldest,
            agentops_sum_uses(counting, kept.ends_at, 'infinity') newest,
            (
                SELECT coalesce(sum(quantity), 0) AS quantity
                FROM guards_totalcorrection WHERE total_id = kept.id
            ) corrections;
    ELSE
        SELECT * INTO used, uses_read FROM agentops_sum_uses(counting, since, 'infinity');
    END IF;

    used := used - coalesce((
        SELECT CASE WHEN counting.currency IS NULL THEN 1 ELSE amount END FROM guards_use one
        WHERE key = own_key AND at > since AND fate <> 'freed'
            AND agentops_covers(one, counting.tools, counting.regex, counting.marks, counting.currency)
    ), 0);
END $$;

CREATE FUNCTION agentops_correct_totals(one guards_use, sign integer)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('agentops.totals'));
    INSERT INTO guards_totalcorrection (total_id, quantity)
    SELECT kept.id, sign * CASE WHEN counting.currency IS NULL THEN 1 ELSE coalesce(one.amount, 0) END
    FROM guards_runningtotal kept, jsonb_populate_record(NULL::agentops_counting, kept.definition) counting
    WHERE one.at > kept.starts_at AND one.at <= kept.ends_at AND one.fate <> 'freed'
        AND agentops_covers(one, counting.tools, counting.regex, counting.marks, counting.currency);
END $$;

CREATE FUNCTION agentops_move_total(in_id bigint, min_uses integer, max_uses integer)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
DECLARE
    moment timestamptz := agentops_now();
    kept guards_runningtotal;
    counting agentops_counting;
    since timestamptz;
    is_needed boolean;
    new_start timestamptz;
    new_end timestamptz;
    new_total numeric;
BEGIN
    SELECT * INTO kept FROM guards_runningtotal WHERE id = in_id;
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    counting := jsonb_populate_record(NULL::agentops_counting, kept.definition);
    since := moment - make_interval(secs => counting.seconds);
    is_needed := kept.ends_at > since
        AND kept.policy_version = (SELECT coalesce(max(number), 0) FROM guards_policyversion);
    IF is_needed
        AND NOT EXISTS (SELECT FROM guards_use WHERE at > kept.ends_at ORDER BY at OFFSET min_uses)
        AND NOT EXISTS (
            SELECT FROM guards_use
            WHERE at > least(since, kept.starts_at) AND at <= greatest(since, kept.starts_at)
            ORDER BY at OFFSET min_uses
        )
    THEN
        RETURN true;
    END IF;

    PERFORM pg_advisory_xact_lock(hashtext('agentops.totals'));
    IF kept IS DISTINCT FROM (SELECT latest FROM guards_runningtotal latest WHERE id = in_id) THEN
        RETURN true;
    END IF;
    new_end := greatest(kept.ends_at, least(moment, (
        SELECT at FROM guards_use WHERE at > kept.ends_at ORDER BY at OFFSET max_uses LIMIT 1
    )));
    new_start := CASE WHEN since < kept.starts_at
        THEN greatest(since, (
            SELECT at FROM guards_use WHERE at < kept.starts_at ORDER BY at DESC OFFSET max_uses LIMIT 1
        ))
        ELSE least(since, (
            SELECT at FROM guards_use WHERE at > kept.starts_at ORDER BY at OFFSET max_uses LIMIT 1
        ))
    END;
    WITH taken AS (DELETE FROM guards_totalcorrection WHERE total_id = in_id RETURNING quantity)
    SELECT kept.total + coalesce(sum(quantity), 0) INTO new_total FROM taken;

    IF is_needed THEN
        new_total := new_total
            + (agentops_sum_uses(counting, new_start, kept.starts_at)).quantity
            + (agentops_sum_uses(counting, kept.ends_at, new_end)).quantity;
        IF new_total <> 0 OR new_start <> since THEN
            UPDATE guards_runningtotal SET starts_at = new_start, ends_at = new_end, total = new_total
            WHERE id = in_id;
            RETURN new_start = since AND new_end >= moment;
        END IF;
    END IF;
    DELETE FROM guards_runningtotal WHERE id = in_id;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN true;
END $$;
