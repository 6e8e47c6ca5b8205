"""Dates in Simplified Chinese."""

DATE_FORMAT = "Y年n月j日"
DATETIME_FORMAT = "Y年n月j日 H:i"
EXACT_DATETIME_FORMAT = "Y年n月j日 H:i:s"
