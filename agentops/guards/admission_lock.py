from django.db import connection

# Admission holds this advisory lock shared. Unlike a row lock it queues fairly, so a stream of
# admissions cannot keep a trip waiting.
LOCK = "hashtext('agentops.admission')"


def acquire() -> None:
    """No attempt is admitted until this transaction ends, and those after it see what it did."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_xact_lock({LOCK})")
