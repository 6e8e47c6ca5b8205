CREATE FUNCTION agentops_write_together(checkpoints json, admissions json)
RETURNS TABLE (
    verdict text, retry_due timestamptz, is_watched boolean,
    objector text, admitted_step bigint, admitted_until timestamptz, time_left interval
) LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
BEGIN
    RETURN QUERY
    SELECT done.verdict, done.retry_due, done.is_watched, NULL, NULL::bigint, NULL::timestamptz, NULL::interval
    FROM json_populate_recordset(NULL::agentops_checkpoint, checkpoints) given, agentops_record(given) done;

    RETURN QUERY
    SELECT done.verdict, NULL::timestamptz, NULL::boolean, done.objector, done.admitted_step, done.admitted_until,
        (clock_timestamp() - statement_timestamp()) + (done.admitted_until - agentops_now())
    FROM json_populate_recordset(NULL::agentops_admission, admissions) given, agentops_admit(given) done;
END $$;
