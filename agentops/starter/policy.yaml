# Calls that no rule allows wait for a reviewer.
rules:
  - name: emails pass
    match: {tool: send_email}
    then: allow
  - name: large refunds
    match: {tool: refund, amount_over: 500 USD}
    then: review
    reason: Refunds over 500 USD need two reviewers.
    stages: [{count: 2}]
    undo_window: 5m
limits:
  - {name: daily refunds, tool: refund, amount: 5000 USD, per: day, over: deny}
