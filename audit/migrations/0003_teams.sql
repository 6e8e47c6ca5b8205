CREATE OR REPLACE FUNCTION audit_append(event audit_event, moment timestamptz, OUT added bigint)
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit_event (
        at, retention, action, actor, via, task, tool, body,
        search, pairs, approvers, amount, currency, team
    ) VALUES (
        moment, event.retention, event.action, event.actor, event.via, event.task, event.tool, event.body,
        event.search, event.pairs, event.approvers, event.amount, event.currency, event.team
    ) RETURNING id INTO added;
END $$;
