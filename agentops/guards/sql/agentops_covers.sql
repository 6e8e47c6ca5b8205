-- Says whether a limit covers a use, whatever its time and outcome. LimitCheck.counted does too.
CREATE FUNCTION agentops_covers(
    one guards_use, tools text[], regex text, marks jsonb, currency text
) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (one.tool = ANY (tools) OR one.tool ~ regex)
        AND one.marks @> marks
        AND (currency IS NULL OR one.currency = currency)
$$;
