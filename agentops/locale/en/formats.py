"""Dates in English. The year comes first, because readers disagree about what 03/04 means."""

DATE_FORMAT = "Y-m-d"
DATETIME_FORMAT = "Y-m-d H:i"
EXACT_DATETIME_FORMAT = "Y-m-d H:i:s"
