"""The trail's query language, which the console, the API and the command line share.

    refund "late fee" tool:pay amount>1,000 since:2026-03-01

1. `terms` splits such a text into words, amounts and qualifiers.
2. `conditions` turns those into a filter on events and one on actions. `spellings` gives it the
   other ways to write an amount or a reference number.
3. `form` adds the filters that come as fields of their own, and makes a `Query` of it all.

docs/reference/audit-search.md describes the language.
"""

from audit.query.conditions import contains_text, id_range, word_in_event
from audit.query.form import Query, SearchForm
from audit.query.terms import FILTERS

__all__ = ["FILTERS", "Query", "SearchForm", "contains_text", "id_range", "word_in_event"]
