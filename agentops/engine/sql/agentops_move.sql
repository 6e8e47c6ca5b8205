-- Gives a task the state that its attempt calls for, and renews its lease.
CREATE FUNCTION agentops_move(in_task uuid, in_state text, in_lease_ends timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE tasks_task
    SET state = in_state, waiting_for = '', waiting_note = '', lease_expires_at = in_lease_ends
    WHERE id = in_task;
END $$;
