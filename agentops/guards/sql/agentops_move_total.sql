-- Moves the ends of a running total toward those of its limit's window, and returns whether there
-- is nothing more to do for now. Changes of uses wait meanwhile. So it moves only if an end is more
-- than `min_uses` behind, each end passes about `max_uses` at most, and it soon gives up on the lock.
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
    -- Another clock may have moved it meanwhile.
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
    -- It is empty or out of date. Admission starts another if the limit still needs one.
    DELETE FROM guards_runningtotal WHERE id = in_id;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN true;
END $$;
