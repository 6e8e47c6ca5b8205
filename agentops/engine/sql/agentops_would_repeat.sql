-- Whether a further attempt of the step at in_place could have its call's effect a second time.
-- The call's steps begin at in_call_place. in_key_seconds is zero unless the tool is idempotent.
-- In Python, unknown_outcomes.is_safe_to_repeat and late_success_before have the same rule.
CREATE FUNCTION agentops_would_repeat(
    in_task uuid, in_call_place integer, in_place integer, in_key_seconds float8
) RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (
        SELECT FROM tasks_step step JOIN tasks_attempt attempt ON attempt.step_id = step.id
        WHERE step.task_id = in_task AND step.position BETWEEN in_call_place AND in_place
            AND step.effect <> 'read' AND (step.in_doubt OR attempt.late_outcome = 'succeeded')
            -- Only the step's own key protects it, and only while the other side remembers that.
            AND (step.position < in_place OR EXISTS (
                SELECT FROM tasks_attempt first
                WHERE first.step_id = step.id AND first.number = 1
                    AND first.started_at + make_interval(secs => in_key_seconds) <= agentops_now()
            ))
    )
$$;
