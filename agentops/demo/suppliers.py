"""The suppliers of the demo's morning: their invoices, and what goes wrong when they are paid."""

# Each invoice's number, account, total and ordered amount.
INVOICES = [
    ("INV-2001", "alder-office", "184.50", "184.50"),
    ("INV-2002", "alder-office", "62.40", "62.40"),
    ("INV-2003", "alder-office", "215.00", "215.00"),
    ("INV-2004", "northgate-steel", "2380.00", "2380.00"),
    # A forgery: the account has a zero in place of the letter o.
    ("INV-2005", "n0rthgate-steel", "2380.00", "2380.00"),
    ("INV-2006", "quarry-stone", "12600.00", "12600.00"),
    ("INV-2007", "falcon-media", "1475.00", "1475.00"),
    ("INV-2008", "tidewater-fuel", "433.10", "433.10"),
    ("INV-2009", "tidewater-fuel", "91.80", "91.80"),
    ("INV-2010", "juniper-labs", "405.00", "405.00"),
    ("INV-2011", "kestrel-marine", "720.00", "720.00"),
    ("INV-2012", "osprey-imports", "865.00", "865.00"),
    ("INV-2013", "maple-furniture", "340.00", "340.00"),
    ("INV-2014", "granite-security", "390.00", "390.00"),
    ("INV-2015", "clover-water", "58.30", "58.30"),
    ("INV-2016", "beacon-power", "247.65", "247.65"),
    ("INV-2017", "heron-telecom", "129.00", "129.00"),
    ("INV-2018", "birch-stationery", "146.20", "146.20"),
    ("INV-2019", "pine-hosting", "258.00", "258.00"),
    ("INV-2020", "willow-florists", "175.00", "150.00"),
]
# The month-end run: each invoice's number, account and total.
_REGULARS = ["alder-office", "clover-water", "beacon-power", "heron-telecom"]
MONTH_END = [
    *(
        (f"INV-{3001 + n}", _REGULARS[n % 4], f"{40 + n * 37 % 260}.{n * 13 % 100:02d}")
        for n in range(24)
    ),
    # A new supplier, whose invoice was entered twice.
    ("INV-3025", "larch-signs", "412.00"),
    ("INV-3025", "larch-signs", "412.00"),
    # This one was paid in the morning.
    ("INV-2001", "alder-office", "184.50"),
    ("CN-3026", "beacon-power", "-75.00"),
    ("INV-3027", "closed-fenwick", "310.00"),
    ("INV-3028", "summit-cranes", "14200.00"),
]
ACCOUNTS = {account for _, account, _, _ in INVOICES}

# By account and service. Together these fail too few attempts in a row to open a breaker.
TROUBLES = {
    ("tidewater-fuel", "bank"): "flaky",
    ("juniper-labs", "bank"): "lossy at first",
    ("kestrel-marine", "bank"): "no route",
    ("osprey-imports", "bank"): "no route",
    ("osprey-imports", "reserve-bank"): "lossy at first",
    ("granite-security", "bank"): "refuses the first recall",
}
