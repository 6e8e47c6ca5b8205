-- Returns the name of a limit that has no room, if there is one. It counts as LimitCheck.used does.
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
        -- The lock is an advisory one, because at a limit's first use there is no row to lock.
        PERFORM pg_advisory_xact_lock(hashtext(demand.name), hashtext(demand.marks::text));
        since := agentops_now() - make_interval(secs => coalesce(demand.seconds, 0));
        SELECT coalesce(sum(CASE WHEN demand.currency IS NULL THEN 1 ELSE amount END), 0) INTO used
        -- The column `fate` is Use.outcome.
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
