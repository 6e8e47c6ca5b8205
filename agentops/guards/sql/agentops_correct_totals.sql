-- Adds a use to the running totals that span its time (sign 1), or takes it out of them (sign -1).
-- The triggers of Use call it. It only inserts rows, so two callers never wait for each other.
CREATE FUNCTION agentops_correct_totals(one guards_use, sign integer)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- No total moves from now until this transaction has ended.
    PERFORM pg_advisory_xact_lock_shared(hashtext('agentops.totals'));
    INSERT INTO guards_totalcorrection (total_id, quantity)
    SELECT kept.id, sign * CASE WHEN counting.currency IS NULL THEN 1 ELSE coalesce(one.amount, 0) END
    FROM guards_runningtotal kept, jsonb_populate_record(NULL::agentops_counting, kept.definition) counting
    WHERE one.at > kept.starts_at AND one.at <= kept.ends_at AND one.fate <> 'freed'
        AND agentops_covers(one, counting.tools, counting.regex, counting.marks, counting.currency);
END $$;
