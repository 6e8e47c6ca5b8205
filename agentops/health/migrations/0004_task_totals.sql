-- Keeps the changes of the task totals. agentops/health/task_totals.py says how they are used.
CREATE FUNCTION agentops_change_task_totals() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.finished_at IS NOT NULL THEN
        INSERT INTO health_tasktotalchange (
            hour, workflow, team, state, traits,
            tasks, queue_delay, recoveries, recovery_time, compensations, failed_compensations
        ) VALUES (
            date_trunc('hour', OLD.finished_at, 'UTC'), OLD.workflow, OLD.team, OLD.state, OLD.traits,
            -1, -OLD.queue_delay, -OLD.recoveries, -OLD.recovery_time,
            -OLD.compensations, -OLD.failed_compensations
        );
    END IF;
    IF NEW.finished_at IS NOT NULL THEN
        INSERT INTO health_tasktotalchange (
            hour, workflow, team, state, traits,
            tasks, queue_delay, recoveries, recovery_time, compensations, failed_compensations
        ) VALUES (
            date_trunc('hour', NEW.finished_at, 'UTC'), NEW.workflow, NEW.team, NEW.state, NEW.traits,
            1, NEW.queue_delay, NEW.recoveries, NEW.recovery_time,
            NEW.compensations, NEW.failed_compensations
        );
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER add_to_task_totals AFTER INSERT ON tasks_task
FOR EACH ROW WHEN (NEW.finished_at IS NOT NULL)
EXECUTE FUNCTION agentops_change_task_totals();

CREATE TRIGGER change_in_task_totals AFTER UPDATE OF
    finished_at, workflow, team, state, traits,
    queue_delay, recoveries, recovery_time, compensations, failed_compensations
ON tasks_task
FOR EACH ROW WHEN (OLD.finished_at IS NOT NULL OR NEW.finished_at IS NOT NULL)
EXECUTE FUNCTION agentops_change_task_totals();

CREATE TRIGGER take_from_task_totals AFTER DELETE ON tasks_task
FOR EACH ROW WHEN (OLD.finished_at IS NOT NULL)
EXECUTE FUNCTION agentops_change_task_totals();

-- Making a trigger locks out writers until the commit, so no task is missed or counted twice.
INSERT INTO health_tasktotal (
    hour, workflow, team, state, traits,
    tasks, queue_delay, recoveries, recovery_time, compensations, failed_compensations
)
SELECT date_trunc('hour', finished_at, 'UTC'), workflow, team, state, traits,
    count(*), sum(queue_delay), sum(recoveries), sum(recovery_time),
    sum(compensations), sum(failed_compensations)
FROM tasks_task WHERE finished_at IS NOT NULL
GROUP BY 1, 2, 3, 4, 5;
