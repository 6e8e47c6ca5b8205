from collections import Counter

from django.db import connection

from tests.driving import Shop, around_statements, run, start

SCANS = """
    SELECT relname, seq_scan FROM pg_stat_xact_user_tables
    WHERE relname IN ('tasks_task', 'tasks_step', 'tasks_attempt', 'guards_use')
"""


def test_steps_scan_no_table_that_was_small_when_it_was_analysed(db, monkeypatch):
    """Their plans are kept, so in a burst after a quiet time each would read all before it."""
    shop, scans = Shop(), Counter()

    def counting(database, statement, send):
        with database.transaction():
            # Foreign keys are checked by kept plans too.
            database.execute("SET CONSTRAINTS ALL IMMEDIATE")
            scans.subtract(dict(database.execute(SCANS).fetchall()))
            row = send()
            scans.update(dict(database.execute(SCANS).fetchall()))
        return row

    run(start(shop.shop, items="tea"))
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")
    around_statements(monkeypatch, counting)
    assert run(start(shop.shop, items="jam")).state == "completed"
    assert dict(scans) == {"tasks_task": 0, "tasks_step": 0, "tasks_attempt": 0, "guards_use": 0}
