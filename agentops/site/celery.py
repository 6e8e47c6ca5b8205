"""Celery carries wake-ups and nothing else: no results, no timers, no retries."""

from celery import Celery
from django.conf import settings

# Celery's Django fixup would put the working directory first on the import path.
app = Celery("agentops", fixups=[], set_as_current=False)
app.conf.update(
    broker_url=settings.REDIS_URL,
    # Without these two, another project's CELERY_BROKER_URL in the environment would win.
    broker_read_url=settings.REDIS_URL,
    broker_write_url=settings.REDIS_URL,
    broker_connection_retry_on_startup=True,
    # The default gives up after 100 tries.
    broker_connection_max_retries=None,
    broker_transport_options={
        # The clock sends again what a dead worker had fetched, so Redis need keep no copy.
        "ack_emulation": False,
        "queue_order_strategy": "priority",
        "priority_steps": [0],
        "socket_timeout": 10,
        "socket_connect_timeout": 5,
        "socket_keepalive": True,
    },
    task_ignore_result=True,
    # Or each new thread would search every installed package for a backend of its own.
    result_backend_thread_safe=True,
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
)
