-- Moves the ends of a running total toward those of its limit's window, and returns whether there
-- is nothing left to do. Changes of uses wait meanwhile, so each end passes about `max_uses` at most.
CREATE FUNCTION agentops_move_total(in_id bigint, max_uses integer)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := agentops_now();
    kept record;
    counting agentops_counting;
    since timestamptz;
    new_start timestamptz;
    new_end timestamptz;
    new_total numeric;
BEGIN
    -- Waiting for the lock would make every admission queue behind the slowest transaction.
    IF NOT pg_try_advisory_xact_lock(hashtext('agentops.totals')) THEN
        RETURN false;
    END IF;
    SELECT * INTO kept FROM guards_runningtotal WHERE id = in_id;
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    counting := jsonb_populate_record(NULL::agentops_counting, kept.definition);
    since := moment - make_interval(secs => counting.seconds);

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

    IF kept.ends_at > since
        AND kept.policy_version = (SELECT coalesce(max(number), 0) FROM guards_policyversion)
    THEN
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
END $$;
