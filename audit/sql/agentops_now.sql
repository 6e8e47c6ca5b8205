-- The one clock that every process goes by. Tests replace this function to move the time.
CREATE FUNCTION agentops_now() RETURNS timestamptz LANGUAGE sql AS 'SELECT clock_timestamp()';
