"""Keeps the large inputs and outputs of a task's steps out of memory.

A worker holds every step of a task while it runs it, and each value may be a megabyte. So once a
step has succeeded, and its values can no longer change, a large one is read again on each use.
"""

from typing import Any

from django.db.models.query_utils import DeferredAttribute

from audit.fields import AnyJson

LARGE_VALUE_BYTES = 32 * 1024


class ReadOnEachUse(DeferredAttribute):
    """Like a deferred field, but it does not keep a value that the row lists as `unloaded`."""

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        name = self.field.attname
        if instance is None or name not in instance.unloaded:
            return super().__get__(instance, cls)
        return type(instance).objects.values_list(name, flat=True).get(pk=instance.pk)


class MaybeLargeJson(AnyJson):
    """JSON that its row may leave in the database."""

    descriptor_class = ReadOnEachUse
