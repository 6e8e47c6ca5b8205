-- Adds up the uses that a limit counts after one time and up to another, and says how many it read.
-- The sum is negative if the times are the wrong way round.
-- It is planned each time, so it may scan where that is quicker.

-- LimitCheck.counting fills the fields of this from JSON, by name.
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
        -- The column `fate` is Use.outcome.
        AND at > least(since, until) AND at <= greatest(since, until) AND fate <> 'freed';
    IF until < since THEN
        quantity := -quantity;
    END IF;
END $$;
