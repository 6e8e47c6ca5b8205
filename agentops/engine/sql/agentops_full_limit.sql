-- Returns the name of a limit that has no room, if there is one.
-- It also starts a running total for each limit that has many uses to add up.
CREATE FUNCTION agentops_full_limit(in_demands jsonb, in_key text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    min_uses_for_total CONSTANT integer := 500;
    demand jsonb;
    counting agentops_counting;
    summed record;
BEGIN
    FOR demand IN SELECT value FROM jsonb_array_elements(in_demands) ORDER BY value->>'name' LOOP
        counting := jsonb_populate_record(NULL::agentops_counting, demand);
        -- The lock is an advisory one, because at a limit's first use there is no row to lock.
        PERFORM pg_advisory_xact_lock(hashtext(counting.name), hashtext(counting.marks::text));
        SELECT * INTO summed FROM agentops_used(counting, in_key);
        IF summed.uses_read >= min_uses_for_total THEN
            -- It spans no time yet, so its total is 0 whatever else is being committed.
            INSERT INTO guards_runningtotal (key, definition, policy_version, starts_at, ends_at, total)
            SELECT md5(counting::text), to_jsonb(counting),
                (SELECT coalesce(max(number), 0) FROM guards_policyversion), moment, moment, 0
            FROM agentops_now() moment
            ON CONFLICT (key) DO NOTHING;
        END IF;
        IF summed.used + (demand->>'cost')::numeric > (demand->>'ceiling')::numeric THEN
            RETURN counting.name;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;
