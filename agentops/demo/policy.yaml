always_review_over: [10000 USD]
min_confidence: 0.7
teams:
  payables:
    groups: [finance, treasury]
    workflows: ["pay*", send_payment, email_later, check_balance, show_statement]
    tools: [transfer, wire_from_reserve, fetch_invoice, "list_*", read_balance, read_statement]
  support:
    groups: [support]
    workflows: [answer_ticket]
    tools: [read_ticket]
oversee: [operations, internal-audit]
rules:
  - name: small payments pass
    match: {tool: transfer, amount_at_most: 100 USD}
    then: allow
  - name: new payee
    match: {tool: [transfer, wire_from_reserve], first_seen: to}
    then: review
  - name: large payments
    match: {tool: [transfer, wire_from_reserve], amount_over: 10000 USD}
    then: review
    reason: Payments over 10,000 USD need both finance and treasury.
    stages: [{group: finance, count: 1}, {group: treasury, count: 1}]
    undo_window: 1m
  - name: closed accounts
    match: {tool: [transfer, wire_from_reserve], when: 'args.to.startsWith("closed-")'}
    then: deny
    reason: The payee's account is closed.
limits:
  - {name: daily total, tool: [transfer, wire_from_reserve], amount: 50000 USD, per: day}
  - name: per payee
    tool: [transfer, wire_from_reserve]
    amount: 100000 USD
    per: 30d
    by: args.to
    over: deny
  - {name: bank connections, tool: transfer, concurrent: 5}
# A demo is used in bursts, so a busy minute is no sign of trouble.
breakers: {pace_factor: off}
