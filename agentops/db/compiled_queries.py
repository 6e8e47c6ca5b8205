"""Turns a queryset into SQL once, for the reads that every request or step makes.

Building a queryset and its SQL takes several times as long as PostgreSQL needs to answer it.

    @compiled
    def _tokens_with(digest: str) -> QuerySet[Token]:
        return Token.objects.filter(digest=digest)

    _tokens_with("3fa9")  # A list of tokens.

The function is called once with a placeholder for each argument, and its SQL is then sent through
`statements`. So it has to pass every argument to a filter, and may only ask whether one is None.
Inside a transaction it is called with the real arguments, and the ORM runs its queryset.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, wraps
from itertools import count
from typing import Any, TypeVar, TypeVarTuple
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connection
from django.db.models import JSONField, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.query import (
    FlatValuesListIterable,
    ModelIterable,
    ValuesListIterable,
    get_related_populators,
)

from agentops.db import statements
from audit.text import storable

Arguments = TypeVarTuple("Arguments")
Row = TypeVar("Row")


def compiled(
    build: Callable[[*Arguments], QuerySet[Any, Row]],
) -> Callable[[*Arguments], list[Row]]:
    """Make a function that builds a queryset return its rows. Each call is planned anew."""
    return _fetcher(build, prepare=False)


def prepared(
    build: Callable[[*Arguments], QuerySet[Any, Row]],
) -> Callable[[*Arguments], list[Row]]:
    """Do the same as `compiled`, but let PostgreSQL keep its plan.

    Use it only if one index is right for all arguments, and for a table of any size.
    """
    return _fetcher(build, prepare=True)


def _fetcher(
    build: Callable[[*Arguments], QuerySet[Any, Row]], *, prepare: bool
) -> Callable[[*Arguments], list[Row]]:
    @cache
    def compile_for(are_given: tuple[bool, ...]) -> CompiledQuery:
        # None is passed as it is, because a filter turns it into IS NULL.
        unused = (RawSQL(f"${number}", []) for number in count(1))
        placeholders: Any = [next(unused) if is_given else None for is_given in are_given]
        return CompiledQuery(build(*placeholders))

    @wraps(build)
    def fetch(*arguments: *Arguments) -> list[Row]:
        # Another connection would not see this transaction's writes, and may not be free.
        if connection.in_atomic_block or connection.is_reserved:  # type: ignore[attr-defined]
            return list(build(*arguments))
        query = compile_for(tuple(each is not None for each in arguments))
        return query.fetch([each for each in arguments if each is not None], prepare=prepare)

    return fetch


class CompiledQuery:
    """The SQL of a queryset of models or of `values_list`, and how to read its rows."""

    def __init__(self, queryset: QuerySet[Any, Any]) -> None:
        self._compiler: Any = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        self._sql = connection.ops.compose_sql(*self._compiler.as_sql())  # type: ignore[attr-defined]
        self._columns = [column for column, *_ in self._compiler.select]
        if any(isinstance(column.output_field, JSONField) for column in self._columns):
            # Django expects it as text, and the connections of `statements` decode it.
            raise TypeError("A compiled query cannot select a JSONField.")
        self._converters = self._compiler.get_converters(self._columns)
        self._read = self._reader_for(queryset)

    def fetch(self, arguments: list[Any], *, prepare: bool) -> list[Any]:
        """Run the query, and return what iterating over its queryset would give."""
        rows = statements.query(
            self._sql, [_as_parameter(each) for each in arguments], prepare=prepare
        )
        return list(map(self._read, self._compiler.apply_converters(rows, self._converters)))

    def _reader_for(self, queryset: Any) -> Callable[[Sequence[Any]], Any]:
        if queryset._iterable_class is FlatValuesListIterable:
            return lambda row: row[0]
        if queryset._iterable_class is ValuesListIterable:
            return tuple
        if queryset._iterable_class is not ModelIterable or queryset._prefetch_related_lookups:
            raise TypeError("A compiled query gives models or a values_list, with no prefetch.")
        selected = self._compiler.klass_info
        own_columns = selected["select_fields"]
        names = [self._columns[index].target.attname for index in own_columns]
        # The type stubs are those of a later Django, where this takes a fourth argument.
        relations = get_related_populators(selected, self._compiler.select, DEFAULT_DB_ALIAS)  # type: ignore[call-arg]

        def read_model(row: Sequence[Any]) -> Any:
            values = [row[index] for index in own_columns]
            instance = queryset.model.from_db(DEFAULT_DB_ALIAS, names, values)
            for relation in relations:
                relation.populate(row, instance)
            for name, index in self._compiler.annotation_col_map.items():
                setattr(instance, name, row[index])
            return instance

        return read_model


def _as_parameter(value: object) -> bytes:
    if not isinstance(value, str | int | UUID | datetime):
        raise TypeError(f"A compiled query takes text, integers, ids and times; got {value!r}.")
    return storable(str(value)).encode()
