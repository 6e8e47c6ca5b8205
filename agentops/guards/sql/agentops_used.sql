-- Returns how much of a limit is used, apart from the use with this key. LimitCheck.used gives
-- the same. `uses_read` is the number of uses that it had to add up.
--
-- It is STABLE so that all of its statements see the same snapshot. It is planned each time, so
-- it may scan where that is quicker.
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
