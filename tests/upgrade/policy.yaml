tools:
  refund: {amount: amount, currency: USD, timeout: 1h, claim_within: 1h}
rules:
  - name: small refunds pass
    match: {tool: refund, amount_at_most: 20 USD}
    then: allow
  - name: large payments
    match: {tool: pay, amount_over: 1000 USD}
    then: review
    stages: [{group: finance}, {count: 1}]
limits:
  - {name: daily total, tool: pay, amount: 50000 USD, per: 7d}
  - {name: texts, tool: send_text, calls: 1, per: 7d, over: wait}
