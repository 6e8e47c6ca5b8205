-- Returns the id of an open breaker that holds the attempt, if there is one.
CREATE FUNCTION agentops_holding_breaker(in_breakers bigint[], in_lineage jsonb, in_moment timestamptz)
RETURNS bigint LANGUAGE sql AS $$
    SELECT id FROM guards_breaker
    WHERE id = ANY (in_breakers) AND NOT coalesce(
        -- A workflow's probe is a whole task, with its descendants.
        next_at <= in_moment
        OR (scope, cause, probe::text) = ('workflow', 'failures', in_lineage->>name), false
    )
    -- A tool's comes last, because it would send the step to a fallback.
    ORDER BY scope = 'tool', scope LIMIT 1
$$;
